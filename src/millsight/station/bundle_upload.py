"""Unpacking a bundle that was uploaded as a ZIP file."""

import io
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from millsight.core.errors import BundleError
from millsight.runtime.bundle import MANIFEST_FILE, Bundle

MAX_UNPACKED_BYTES = 512 * 2**20
_MAX_FILE_COUNT = 100
_MAX_MANIFEST_BYTES = 16 * 2**20
# Parts are named by their content. No other name is written, so none can leave the directory.
_PART_NAME_PATTERN = re.compile(r"[a-z][a-z_-]{0,60}-[0-9a-f]{8}\.(onnx|safetensors|json)")


def unpack_bundle(content: bytes, directory: Path) -> Bundle:
    """Write the one bundle in the ZIP file `content` into the empty `directory`, and verify it.

    Raises:
        BundleError: If `content` is not such a file, or is past a limit.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name, entry in _select_entries(archive.infolist()).items():
                # Reading stops at the size that the entry declares, which has been checked.
                with archive.open(entry) as source, (directory / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BundleError(
            f"the upload cannot be read as a ZIP file of a model's directory: {error}"
        ) from error
    try:
        return Bundle.open(directory)
    except BundleError as error:
        raise BundleError(str(error).replace(str(directory), "the upload")) from error


def _select_entries(entries: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """Return the manifest among `entries` and the parts beside it, by file name."""
    by_path = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in entries}
    manifests = [
        path for path in by_path if path.name == MANIFEST_FILE and ".millsight" not in path.parts
    ]
    if len(manifests) != 1:
        raise BundleError(f"the upload has {len(manifests)} files called {MANIFEST_FILE}, not 1")
    selected = {
        path.name: entry
        for path, entry in by_path.items()
        if path.parent == manifests[0].parent
        and (path.name == MANIFEST_FILE or _PART_NAME_PATTERN.fullmatch(path.name))
    }
    # Other methods decompress without a bound on the memory that they take.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise BundleError("the upload is compressed by another method than Deflate")
    if (
        len(selected) > _MAX_FILE_COUNT
        or selected[MANIFEST_FILE].file_size > _MAX_MANIFEST_BYTES
        or sum(entry.file_size for entry in selected.values()) > MAX_UNPACKED_BYTES
    ):
        raise BundleError(
            f"the upload is past the limit of {_MAX_FILE_COUNT} files and "
            f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked, or {_MAX_MANIFEST_BYTES // 2**20} MiB "
            "for its manifest"
        )
    return selected
