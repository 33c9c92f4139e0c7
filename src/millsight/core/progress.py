"""Progress reporting for long jobs."""


class Progress:
    """Ignores everything. Subclass it to show progress."""

    def say(self, message: str) -> None:
        """Report a `message` that the user should read."""

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        """Report that `share` of the job, from 0 to 1, is done.

        `status` is a short text, and `seconds_left` an estimate if there is one.
        """
