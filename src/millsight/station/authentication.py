"""Resolving secrets and passwords to users."""

import hmac
import logging
import secrets
import threading

from cachetools import TTLCache
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from millsight.core.accounts import get_account_name
from millsight.core.errors import MillsightError
from millsight.store import accounts
from millsight.store.accounts import UserIdentity
from millsight.store.database import Store

logger = logging.getLogger(__name__)

IDENTITY_CACHE_SECONDS = 1
FAILED_SIGN_IN_LIMIT = RateLimitItemPerMinute(10)
_IDENTITY_CACHE_SIZE = 1024


class SignInLimitError(MillsightError):
    """A client has sent too many wrong passwords."""


class Authenticator:
    """Unless `requires_sign_in`, `owner_token` authenticates as the account that runs it."""

    def __init__(self, store: Store, requires_sign_in: bool) -> None:
        self._store = store
        self.requires_sign_in = requires_sign_in
        self.owner = UserIdentity(get_account_name(), "editor")
        self.owner_token = None if requires_sign_in else secrets.token_urlsafe(32)
        # With the cache, a stream of uploads needs no query for each.
        self._cache: TTLCache[str, UserIdentity] = TTLCache(
            _IDENTITY_CACHE_SIZE, IDENTITY_CACHE_SECONDS
        )
        self._cache_lock = threading.Lock()
        self._limiter = MovingWindowRateLimiter(MemoryStorage())
        self._password_lock = threading.Lock()  # Each check takes a core, which the line may need.

    def get_acting_user(self, identity: UserIdentity | None) -> UserIdentity | None:
        """Return `identity`, or the owner for an anonymous client where sign-in is optional."""
        return identity or (None if self.requires_sign_in else self.owner)

    def is_owner_token(self, secret: str) -> bool:
        """Return whether `secret` equals `owner_token`."""
        if self.owner_token is None:
            return False
        return hmac.compare_digest(secret.encode(), self.owner_token.encode())

    def get_cached_identity(self, secret: str) -> UserIdentity | None:
        """Return the user of `secret` if that is known without a query."""
        if self.is_owner_token(secret):
            return self.owner
        with self._cache_lock:
            return self._cache.get(secret)

    def load_identity(self, secret: str) -> UserIdentity | None:
        """Return the user of `secret` from the store, and cache it."""
        with self._store.read() as connection:
            identity = accounts.find_identity(connection, secret)
        if identity:
            with self._cache_lock:
                self._cache[secret] = identity
        return identity

    def check_password(self, name: str, password: str, client_address: str) -> UserIdentity | None:
        """Return the user `name` if `password` is theirs.

        Raises `SignInLimitError` while `client_address` is at its limit of failures.
        """
        with self._password_lock:
            if not self._limiter.test(FAILED_SIGN_IN_LIMIT, client_address):
                raise SignInLimitError("too many attempts; wait a minute")
            with self._store.read() as connection:
                user = accounts.check_password(connection, name, password)
            if user is None:
                self._limiter.hit(FAILED_SIGN_IN_LIMIT, client_address)
                logger.info("failed sign-in from %s", client_address)
            return user

    def open_session(self, user: UserIdentity) -> str:
        """Return the secret of a new session for `user`."""
        with self._store.write() as connection:
            return accounts.open_session(connection, user)

    def close_session(self, secret: str) -> None:
        """End the session of `secret` at once."""
        with self._store.write() as connection:
            accounts.close_session(connection, secret)
        with self._cache_lock:
            self._cache.pop(secret, None)
