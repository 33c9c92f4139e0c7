"""Users, sessions and tokens. Only hashes of passwords and tokens are stored."""

import hashlib
import hmac
import secrets
import unicodedata
from datetime import timedelta
from typing import Literal, NamedTuple

import sqlalchemy as sa

from millsight.core.errors import MillsightError
from millsight.store.database import upsert_row
from millsight.store.schema.line import get_utc_now
from millsight.store.schema.station import tokens, users

Role = Literal["viewer", "editor"]
# An editor's session lasts a shift; a viewer's keeps a wall screen signed in.
SESSION_LIFETIMES = {"editor": timedelta(hours=12), "viewer": timedelta(days=90)}
_MIN_PASSWORD_LENGTH = 10
_MAX_NAME_LENGTH = 100
_SCRYPT_COST = 2**15
_IS_SESSION = tokens.c.expires.is_not(None)


class UserIdentity(NamedTuple):
    """A user, or the program that holds a token."""

    name: str
    role: Role


def set_user(connection: sa.Connection, name: str, role: Role | None, password: str) -> Role:
    """Add the user `name`, or replace their `password` and end their sessions.

    A `role` of None keeps an existing user's role, and makes a new user a viewer. Returns the role.
    """
    _validate_name(name)
    if len(password) < _MIN_PASSWORD_LENGTH:
        raise MillsightError(
            f"a password needs at least {_MIN_PASSWORD_LENGTH} characters, not {len(password)}"
        )
    new_role: Role = (
        role or connection.scalar(sa.select(users.c.role).filter_by(name=name)) or "viewer"
    )
    password_hash = _hash_password(password, secrets.token_hex(16), _SCRYPT_COST)
    row = {"name": name, "role": new_role, "password": password_hash}
    upsert_row(connection, users, row, "name")
    connection.execute(tokens.delete().where(tokens.c.name == name, _IS_SESSION))
    return new_role


def remove_user(connection: sa.Connection, name: str) -> None:
    """Delete the user `name` and their sessions."""
    if not connection.execute(users.delete().where(users.c.name == name)).rowcount:
        raise MillsightError(f"no user is called {name!r}")
    connection.execute(tokens.delete().where(tokens.c.name == name, _IS_SESSION))


def list_users(connection: sa.Connection) -> list[UserIdentity]:
    """Return the users, ordered by name."""
    query = sa.select(users.c.name, users.c.role).order_by(users.c.name)
    return [UserIdentity(row.name, row.role) for row in connection.execute(query)]


def check_password(connection: sa.Connection, name: str, password: str) -> UserIdentity | None:
    """Return the user `name` if `password` is theirs."""
    user = connection.execute(sa.select(users).where(users.c.name == name)).first()
    # An unknown name takes as long as a wrong password.
    stored_hash = user.password if user else f"scrypt${_SCRYPT_COST}$00$"
    _, cost, salt, _ = stored_hash.split("$")
    is_match = hmac.compare_digest(stored_hash, _hash_password(password, salt, int(cost)))
    return UserIdentity(user.name, user.role) if user and is_match else None


def open_session(connection: sa.Connection, user: UserIdentity) -> str:
    """Return the secret of a new session for `user`. Expired sessions are deleted."""
    connection.execute(tokens.delete().where(tokens.c.expires < get_utc_now()))
    secret = secrets.token_urlsafe(32)
    expiry_time = get_utc_now() + SESSION_LIFETIMES[user.role]
    connection.execute(
        tokens.insert().values(hash=_hash_token(secret), expires=expiry_time, **user._asdict())
    )
    return secret


def close_session(connection: sa.Connection, secret: str) -> None:
    """Delete the session of `secret`. A program's token is not a session, and stays."""
    connection.execute(tokens.delete().where(tokens.c.hash == _hash_token(secret), _IS_SESSION))


def add_token(connection: sa.Connection, name: str, role: Role) -> str:
    """Return the secret of a new token with `role`, for the program `name`."""
    _validate_name(name)
    if any(token.name == name for token in list_tokens(connection)):
        raise MillsightError(f"there is already a token called {name!r}")
    secret = f"millsight_{secrets.token_urlsafe(32)}"
    connection.execute(tokens.insert().values(hash=_hash_token(secret), name=name, role=role))
    return secret


def remove_token(connection: sa.Connection, name: str) -> None:
    """Revoke the token of the program `name`."""
    if not connection.execute(tokens.delete().where(tokens.c.name == name, ~_IS_SESSION)).rowcount:
        raise MillsightError(f"no token is called {name!r}")


def list_tokens(connection: sa.Connection) -> list[UserIdentity]:
    """Return the programs that have a token, ordered by name."""
    query = sa.select(tokens.c.name, tokens.c.role).where(~_IS_SESSION).order_by(tokens.c.name)
    return [UserIdentity(row.name, row.role) for row in connection.execute(query)]


def find_identity(connection: sa.Connection, secret: str) -> UserIdentity | None:
    """Return the owner of `secret`, which is a token or an unexpired session."""
    query = sa.select(tokens.c.name, tokens.c.role).where(
        tokens.c.hash == _hash_token(secret), ~_IS_SESSION | (tokens.c.expires > get_utc_now())
    )
    row = connection.execute(query).first()
    return None if row is None else UserIdentity(row.name, row.role)


def _hash_password(password: str, salt: str, cost: int) -> str:
    encoded_password = unicodedata.normalize("NFKC", password).encode()
    key = hashlib.scrypt(encoded_password, salt=bytes.fromhex(salt), n=cost, r=8, p=3, maxmem=2**27)
    return f"scrypt${cost}${salt}${key.hex()}"


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _validate_name(name: str) -> None:
    if not (name.isprintable() and name == name.strip() and 0 < len(name) <= _MAX_NAME_LENGTH):
        raise MillsightError(
            f"the name must have 1 to {_MAX_NAME_LENGTH} printable characters and no outer spaces, "
            f"not {name!r}"
        )
