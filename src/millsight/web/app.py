"""The ASGI application: pages, API operations and monitoring."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

import millsight
from millsight.operations.health import HealthLevel
from millsight.station.services import Station
from millsight.web.error_responses import add_error_handlers
from millsight.web.middleware import API_PREFIX, SecurityMiddleware
from millsight.web.routes import (
    coils,
    commissioning,
    documents,
    images,
    lines,
    models,
    parts,
    reviews,
    session,
    system,
)
from millsight.web.routes.common import describe_file_response
from millsight.web.schemas import Problem

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused; `detail` says why."},
    503: {"model": Problem, "description": "The store cannot be reached. Nothing was done."},
}


def create_app(station: Station, allowed_hosts: Iterable[str] = ()) -> ASGIApp:
    """Return the application for `station`. It answers to loopback and `allowed_hosts`."""
    app = FastAPI(
        title="Millsight",
        version=millsight.__version__,
        docs_url=None,  # These pages load their scripts from the internet.
        redoc_url=None,
        responses=_ERROR_RESPONSES,
        # Generated clients depend on the operation ids, so a route's `name` must not change.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.station = station
    authenticator = station.authenticator
    add_error_handlers(app)
    for module in (
        images,
        reviews,
        coils,
        documents,
        lines,
        parts,
        models,
        commissioning,
        session,
        system,
    ):
        app.include_router(module.router, prefix=API_PREFIX)

    @app.get("/health", tags=["monitoring"])
    def get_health(
        request: Request, response: Response, scope: Literal["all", "station"] = "all"
    ) -> dict[str, Any]:
        """503 if the store, a line, the outbox or a disk has failed. `station` tests the store.

        It needs no sign-in, but where there is one, an anonymous client gets only the `status`.
        """
        station.check_health()
        if scope == "station":
            return {"status": HealthLevel.OK}
        report = station.administration.build_health_report()
        is_admitted = authenticator.get_acting_user(request.state.identity)
        content: dict[str, Any] = asdict(report) if is_admitted else {"status": report.status}
        if report.status is HealthLevel.FAILED:
            response.status_code = 503
            content["detail"] = report.problems[0].text if is_admitted else "sign in for the cause"
        return content

    @app.get("/metrics", tags=["monitoring"], **describe_file_response("text/plain"))
    def get_metrics() -> Response:
        """The station's and the lines' metrics, for Prometheus."""
        return Response(generate_latest(station.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    def get_page(request: Request, token: str | None = None) -> Response:
        if token is None:
            return FileResponse(_STATIC_DIRECTORY / "index.html")
        # The redirect removes the token from the address bar.
        if not authenticator.is_owner_token(token):
            return RedirectResponse("/#sign-in?expired", 303)
        response = RedirectResponse("/", 303)
        session.start_session(station, authenticator.owner, request, response)
        return response

    app.mount("/static/report", StaticFiles(packages=[("millsight.report", "templates")]))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    _declare_bearer_security(app, authenticator.requires_sign_in)

    def count_response(status_code: int) -> None:
        station.metrics.response_count.labels(status_code).inc()

    return SecurityMiddleware(app, allowed_hosts, authenticator, count_response)


def _declare_bearer_security(app: FastAPI, is_required: bool) -> None:
    """The middleware checks tokens, so FastAPI does not derive the scheme from the routes."""
    build_default_schema = app.openapi

    def build_schema() -> dict[str, Any]:
        schema = build_default_schema()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}] if is_required else [{"token": []}, {}]}

    app.openapi = build_schema  # type: ignore[method-assign]
