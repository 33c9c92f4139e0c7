"""Errors for requests that the store's contents do not allow, and optimistic concurrency."""

import hashlib
import json

from millsight.core.errors import MillsightError


class NotFoundError(MillsightError):
    """The store has no such row."""


class ConflictError(MillsightError):
    """The request is valid, but not in the current state."""


def compute_version(*state: object) -> str:
    """Return an opaque string that differs whenever `state` does."""
    return hashlib.sha256(json.dumps(state, default=str).encode()).hexdigest()[:16]


def require_version(subject: str, version: str, based_on: str | None) -> None:
    """Raise `ConflictError`, naming `subject`, if `based_on` is given and is not `version`."""
    if based_on not in (None, version):
        raise ConflictError(f"{subject} has changed since it was shown; check it and try again")
