"""Writing a command's single HTML page into an output directory."""

from collections.abc import Callable
from pathlib import Path

from millsight.core.output import open_output_directory


def commit_page(path: Path, job: str, write_page: Callable[[Path], None]) -> None:
    """Call `write_page` on a staging path, and move the result to `path`.

    Raises:
        OutputError: If `path` cannot be written, or holds a file that `job` did not write.
    """
    with open_output_directory(path.parent, job, [path.name]) as directory:
        write_page(directory.get_staging_path(path.name))
        directory.commit(last=path.name)
