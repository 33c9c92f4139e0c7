"""`millsight users` and `millsight tokens`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer, prompt

from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line

if TYPE_CHECKING:
    from millsight.store.database import StoreConnection

_ROLE_HELP = "Only an editor may change anything."
UserName = Annotated[str, Argument(help="The name that the user signs in with.")]
TokenName = Annotated[str, Argument(help="The name that the program's changes are recorded under.")]
TokenRole = Annotated[Literal["viewer", "editor"], Option(help=_ROLE_HELP)]
UserRole = Annotated[
    Literal["viewer", "editor"] | None,
    Option(help=_ROLE_HELP, show_default="viewer; an existing user keeps their role"),
]

users_app = Typer(no_args_is_help=True, help="Who may sign in to the station.")
tokens_app = Typer(no_args_is_help=True, help="Which programs may use the station's API.")


@contextmanager
def _open_transaction(location: str | None, create: bool = False) -> Iterator["StoreConnection"]:
    from millsight.store.database import Store

    with Store(location, create=create) as store, store.write() as connection:
        yield connection


@users_app.command("add")
def add_user(name: UserName, role: UserRole = None, store: StorePath = None) -> None:
    """Add a user, or reset one's password. The password is asked for, or piped in."""
    from millsight.store.accounts import set_user

    if sys.stdin.isatty():
        password = prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    with _open_transaction(store, create=True) as connection:
        stored_role = set_user(connection, name, role, password)
    print_line(f"{name} can sign in as {stored_role}.")


@users_app.command("remove")
def remove_user(name: UserName, store: StorePath = None) -> None:
    """Remove a user, and end their sessions."""
    from millsight.store import accounts

    with _open_transaction(store) as connection:
        accounts.remove_user(connection, name)


@users_app.command("list")
def list_users(store: StorePath = None) -> None:
    """Print each user's role and name."""
    from millsight.store import accounts

    with _open_transaction(store) as connection:
        for user in accounts.list_users(connection):
            print_line(f"{user.role}  {user.name}")


@tokens_app.command("add")
def add_token(name: TokenName, role: TokenRole = "viewer", store: StorePath = None) -> None:
    """Print a new token. It cannot be shown again."""
    from millsight.store import accounts

    with _open_transaction(store, create=True) as connection:
        secret = accounts.add_token(connection, name, role)
    print_line(secret)


@tokens_app.command("remove")
def remove_token(name: TokenName, store: StorePath = None) -> None:
    """Revoke a token."""
    from millsight.store import accounts

    with _open_transaction(store) as connection:
        accounts.remove_token(connection, name)


@tokens_app.command("list")
def list_tokens(store: StorePath = None) -> None:
    """Print each token's role and name."""
    from millsight.store import accounts

    with _open_transaction(store) as connection:
        for token in accounts.list_tokens(connection):
            print_line(f"{token.role}  {token.name}")
