"""The operating system's account that runs the program."""

import getpass


def get_account_name() -> str:
    """Return the account's name, to record who made a change."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "station"
