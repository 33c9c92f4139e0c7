"""Writing a document to a file that the user names."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from millsight.core.output import open_output_directory


@contextmanager
def stage_document(path: Path) -> Iterator[Path]:
    """Yield a staging path, and move the file there to `path` when the block succeeds.

    It replaces only an unedited file that an earlier call wrote.
    """
    # Each file is a job of its own, since a job deletes those of its files that it does not renew.
    job = f"document-{hashlib.sha256(path.name.encode(errors='replace')).hexdigest()[:16]}"
    with open_output_directory(path.parent, job, [path.name]) as output:
        yield output.get_staging_path(path.name)
        output.commit(last=path.name)
