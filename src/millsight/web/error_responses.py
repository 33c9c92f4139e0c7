"""Turning exceptions into responses of the form {"detail": "why"}."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from millsight.core.errors import MillsightError
from millsight.station.authentication import SignInLimitError
from millsight.station.batch_executor import OverloadError
from millsight.store.coils import UnknownCoilError
from millsight.store.database import StoreError
from millsight.store.request_errors import ConflictError, NotFoundError
from millsight.web.middleware import API_PREFIX, STORE_UNAVAILABLE_MESSAGE

logger = logging.getLogger(__name__)

# An exception gets the status of its nearest base class here.
_STATUS_CODES = {
    MillsightError: 422,
    ClientDisconnect: 422,
    NotFoundError: 404,
    UnknownCoilError: 404,
    ConflictError: 409,
    OverloadError: 429,
    SignInLimitError: 429,
    StoreError: 503,
}
_RETRY_SECONDS: dict[type, int] = {OverloadError: 1, SignInLimitError: 60}
_PUBLIC_PATHS = ("/", "/health", f"{API_PREFIX}/session")
_MAX_LISTED_ERRORS = 5
# By pydantic's error type. The placeholders are keys of the error's context.
_VALIDATION_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "string_too_short": "must not be empty",
    "string_too_long": "must have at most {max_length} characters",
    "string_pattern_mismatch": "has a character or a form that is not allowed",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
}


def add_error_handlers(app: FastAPI) -> None:
    """Make `app` answer every foreseen exception with its status code and message."""
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    app.add_exception_handler(MillsightError, _handle_error)
    app.add_exception_handler(ClientDisconnect, _handle_error)


def describe_validation_error(error: Mapping[str, Any]) -> str:
    """Return a sentence that names the field of `error`, one of pydantic's errors."""
    source, *field_path = error["loc"]
    field_name = ".".join(map(str, field_path))
    subject = (
        f"'{field_name}'" if field_name and error["type"] != "json_invalid" else f"the {source}"
    )
    if template := _VALIDATION_MESSAGES.get(error["type"]):
        return f"{subject} {template.format_map(error.get('ctx', {}))}"
    return f"{subject} is not valid: {error['msg'].removeprefix('Value error, ')}"


async def _handle_validation_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    detail = "; ".join(map(describe_validation_error, error.errors()[:_MAX_LISTED_ERRORS]))
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


async def _handle_error(request: Request, error: Exception) -> Response:
    status_code = next(_STATUS_CODES[base] for base in type(error).__mro__ if base in _STATUS_CODES)
    detail, headers = str(error), {}
    if type(error) in _RETRY_SECONDS:
        headers["Retry-After"] = str(_RETRY_SECONDS[type(error)])
    if isinstance(error, StoreError):
        logger.info("%s %s failed: %s", request.method, request.url.path, error)
        request.app.state.station.clear_health_cache()
        if request.url.path in _PUBLIC_PATHS:  # The message names the store's location.
            detail = STORE_UNAVAILABLE_MESSAGE
    return JSONResponse({"detail": detail}, status_code, headers)
