"""Signing in and out."""

from fastapi import APIRouter, HTTPException, Request, Response

from millsight.station.services import Station
from millsight.store.accounts import SESSION_LIFETIMES, UserIdentity
from millsight.web.middleware import SESSION_COOKIE, get_request_secret
from millsight.web.routes.common import StationDep
from millsight.web.schemas import Credentials, Session

router = APIRouter(tags=["session"])


@router.get("/session")
def get_session(station: StationDep, request: Request) -> Session:
    """The requesting user. The name is null for one who has yet to sign in."""
    user = station.authenticator.get_acting_user(request.state.identity)
    return _describe_session(station, user, is_authenticated=request.state.identity is not None)


@router.post("/session")
def sign_in(
    station: StationDep, credentials: Credentials, request: Request, response: Response
) -> Session:
    """Sets a cookie. Programs send a token instead."""
    address = request.client.host if request.client else ""
    user = station.authenticator.check_password(credentials.name, credentials.password, address)
    if not user:
        raise HTTPException(401, "the name or the password is wrong")
    start_session(station, user, request, response)
    return _describe_session(station, user, is_authenticated=True)


@router.delete("/session", status_code=204)
def sign_out(station: StationDep, request: Request, response: Response) -> None:
    """End the cookie's session."""
    station.authenticator.close_session(get_request_secret(request))
    response.delete_cookie(SESSION_COOKIE)


def start_session(
    station: Station, user: UserIdentity, request: Request, response: Response
) -> None:
    """Open a session for `user` at `station`, and set its cookie on the `response` to `request`."""
    response.set_cookie(
        SESSION_COOKIE,
        station.authenticator.open_session(user),
        max_age=int(SESSION_LIFETIMES[user.role].total_seconds()),
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )


def _describe_session(
    station: Station, user: UserIdentity | None, is_authenticated: bool
) -> Session:
    return Session(
        name=user.name if user else None,
        role=user.role if user else None,
        sign_in=station.authenticator.requires_sign_in,
        authenticated=is_authenticated,
    )
