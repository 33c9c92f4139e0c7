"""The directories of coils and cameras, in either order, and each coil's `metadata.json`."""

import os
from collections.abc import Iterator
from pathlib import Path

from millsight.core.coil_metadata import MAX_METADATA_BYTES, ParsedMetadata, decode_metadata
from millsight.core.errors import SourceError
from millsight.core.text import escape_surrogates
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.sources.base import resolve_existing_path
from millsight.streaming.sources.frame_files import get_sort_key, list_frame_files

METADATA_FILE = "metadata.json"
# In an address, this component stands for each coil's directory.
_ANY_COIL = f"{os.sep}*{os.sep}"


def get_camera_path(config: BaseLineConfig, camera: CameraConfig) -> str:
    """Return the file or directory of `camera` within the source of the line in `config`."""
    return camera.source or (camera.name if len(config.camera) > 1 else "")


def locate_frames(source: Path, camera_path: str, has_coil_directories: bool) -> str:
    """Return the address of `camera_path` in `source`, or in each subdirectory of `source`.

    A `source` that is still empty counts as the latter if it `has_coil_directories`.
    """
    if source.is_dir() and not (source / camera_path).exists():
        directories = _list_coil_directories(source)
        has_camera = any((directory / camera_path).exists() for directory in directories)
        if has_camera or (has_coil_directories and not directories):
            return f"{source.resolve()}{_ANY_COIL}{camera_path}"
    return str(resolve_existing_path(source / camera_path))


class FrameLayout:
    """One camera's files, as `CAMERA/COIL/FRAME` or as `COIL/CAMERA/FRAME`."""

    def __init__(self, address: str) -> None:
        """`address` is from `locate_frames`."""
        path, _, self._camera_path = address.partition(_ANY_COIL)
        self._path = Path(path)
        self.base_directory = self._path if self._path.is_dir() else self._path.parent
        """The files' names are relative to it, and begin with their coil's directory."""

    def list_files(self) -> list[str]:
        """Return the camera's frame files, in reading order."""
        if not self._camera_path:
            return list_frame_files(self._path)
        if (self._path / self._camera_path).exists():
            raise SourceError(
                f"{self._path / self._camera_path} was created after the line started: "
                "start the line again"
            )
        files = []
        for directory in _list_coil_directories(self._path):
            if (path := directory / self._camera_path).exists():
                prefix = (path if path.is_dir() else path.parent).relative_to(self._path).as_posix()
                files += [f"{prefix}/{file}" for file in list_frame_files(path)]
        return files

    def find_metadata(
        self, config: BaseLineConfig, camera: CameraConfig, subdirectory: str
    ) -> ParsedMetadata | None:
        """Return the metadata for the frames in `subdirectory`, which is empty at the top level.

        It may lie with any camera of `config`. `camera` is the one that this layout belongs to.
        """
        begin = config.coils.begin
        if begin not in ("source", "folder"):
            return None
        subdirectory_metadata = (
            self._read_metadata(config, camera, subdirectory) if subdirectory else None
        )
        if begin == "folder":
            return subdirectory_metadata
        if subdirectory_metadata:  # To ignore it would grade its product by the line's rules.
            path = escape_surrogates(f"{subdirectory}/{METADATA_FILE}")
            return ParsedMetadata("", {}, f'{path} needs coils.begin = "folder"')
        return self._read_metadata(config, camera, "")

    def _read_metadata(
        self, config: BaseLineConfig, camera: CameraConfig, coil_directory: str
    ) -> ParsedMetadata | None:
        for directory in self._list_metadata_directories(config, camera, coil_directory):
            try:
                names = [name for name in os.listdir(directory) if name.lower() == METADATA_FILE]
                if not names:
                    continue
                with (directory / names[0]).open("rb") as file:
                    parsed = decode_metadata(file.read(MAX_METADATA_BYTES + 1))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                parsed = ParsedMetadata("", {}, error.strerror or str(error))
            path = escape_surrogates(f"{directory.name}/{METADATA_FILE}")
            return parsed._replace(error=parsed.error and f"{path}: {parsed.error}")
        return None

    def _list_metadata_directories(
        self, config: BaseLineConfig, camera: CameraConfig, coil_directory: str
    ) -> Iterator[Path]:
        relative_camera_path = Path(get_camera_path(config, camera))
        root = self._path
        if (
            not self._camera_path
            and relative_camera_path.parts
            and not relative_camera_path.is_absolute()
        ):
            root = Path(*root.parts[: -len(relative_camera_path.parts)])
        yield root / coil_directory
        for other in config.camera:
            if path := get_camera_path(config, other):
                yield (
                    root / coil_directory / path
                    if self._camera_path
                    else root / path / coil_directory
                )


def _list_coil_directories(source: Path) -> list[Path]:
    try:
        directories = [path for path in source.iterdir() if path.is_dir()]
    except OSError as error:
        raise SourceError(f"{source}: {error.strerror}") from error
    visible = [path for path in directories if not path.name.startswith(".")]
    return sorted(visible, key=lambda path: get_sort_key(f"{path.name}/"))
