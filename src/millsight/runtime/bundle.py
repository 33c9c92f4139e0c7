"""A model on disk: a directory with a manifest and the checksummed files that it lists."""

import hashlib
import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from millsight.core.errors import BundleError
from millsight.core.output import OutputDirectory
from millsight.runtime.manifest import BUNDLE_FORMAT, Manifest

logger = logging.getLogger(__name__)

MANIFEST_FILE = "manifest.json"
WEIGHTS_PART = "weights.safetensors"
OOD_SCORER_PART = "familiar.safetensors"
SPLIT_PART = "split.json"
STARTER_DIRECTORY = Path(__file__).parent.parent / "starter"
STARTER_BACKBONE_DIRECTORY = STARTER_DIRECTORY.with_name("starter_backbone")
"""The starter, trained further on more kinds of surface. It supplies only initial weights."""


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _compute_bundle_id(content: dict[str, Any]) -> str:
    return _compute_sha256(json.dumps(content, sort_keys=True).encode())[:16]


def _get_part_file_name(part: str, digest: str) -> str:
    """Named by content, so a new model never overwrites a file that the old manifest needs."""
    return f"{Path(part).stem}-{digest[:8]}{Path(part).suffix}"


@dataclass(frozen=True)
class Bundle:
    directory: Path
    id: str
    manifest: Manifest
    parts: dict[str, bytes]

    def reject_if_untrained(self) -> None:
        """Raise `BundleError` if the model learnt nothing, since it would pass defective metal."""
        if failure := self.manifest.training.get("failure_to_learn"):
            raise BundleError(
                f"{self.directory}: this model learnt nothing: {failure}. Only `commission` can "
                "use it. Label another round, and train for longer."
            )

    @classmethod
    def open(cls, model: str | Path | None) -> Self:
        """Return `read_files(model)`, unless that model learnt nothing."""
        bundle = cls.read_files(model)
        bundle.reject_if_untrained()
        return bundle

    @classmethod
    def read_files(cls, model: str | Path | None) -> Self:
        """Read and verify the bundle in the directory `model`.

        None means the starter, and so does "starter" unless such a directory exists.
        """
        is_starter = model is None or (str(model) == "starter" and not Path(model).exists())
        directory = STARTER_DIRECTORY if is_starter or model is None else Path(model)
        if directory.name == MANIFEST_FILE:
            directory = directory.parent
        if not (directory / MANIFEST_FILE).is_file():
            raise BundleError(f"{directory}: not a model bundle (there is no {MANIFEST_FILE})")
        try:
            content = json.loads((directory / MANIFEST_FILE).read_bytes())
            if content["format"] > BUNDLE_FORMAT:
                raise BundleError(
                    f"{directory}: bundle format {content['format']} is newer than this Millsight "
                    f"reads ({BUNDLE_FORMAT}); upgrade Millsight"
                )
            bundle_id = content.pop("id")
            if bundle_id != _compute_bundle_id(content):
                raise ValueError(f"{MANIFEST_FILE} does not match its checksum")
            parts = {}
            for part, digest in content.pop("checksums").items():
                file_name = _get_part_file_name(part, digest)
                parts[part] = (directory / file_name).read_bytes()
                if _compute_sha256(parts[part]) != digest:
                    raise ValueError(f"{file_name} does not match its checksum")
            manifest = Manifest.model_validate(content)
            logger.debug("opened the %s bundle %s in %s", manifest.method, bundle_id, directory)
            return cls(directory, bundle_id, manifest, parts)
        except OSError as error:
            raise BundleError(
                f"{directory}: damaged bundle: {error.filename}: {error.strerror}"
            ) from error
        except (
            ValidationError,
            KeyError,
            TypeError,
            RecursionError,
            json.JSONDecodeError,
        ) as error:
            raise BundleError(
                f"{directory}: damaged bundle: {MANIFEST_FILE} cannot be read"
            ) from error
        except ValueError as error:
            raise BundleError(f"{directory}: damaged bundle: {error}") from error


def copy_bundle_files(bundle: Bundle, destination: Path) -> None:
    """Copy `bundle` and its training record into the new directory `destination`."""
    destination.mkdir(parents=True)
    prefixes = tuple(Path(part).stem for part in (MANIFEST_FILE, "training", *bundle.parts))
    for path in bundle.directory.iterdir():
        if path.is_file() and path.name.startswith(prefixes):
            shutil.copyfile(path, destination / path.name)


def stage_bundle(directory: OutputDirectory, manifest: Manifest, parts: dict[str, bytes]) -> Bundle:
    """Write `manifest` and `parts` to the staging area of `directory`, and read the bundle back.

    Committing `directory` installs it.
    """
    checksums = {part: _compute_sha256(content) for part, content in parts.items()}
    for part, digest in checksums.items():
        directory.get_staging_path(_get_part_file_name(part, digest)).write_bytes(parts[part])
    content = manifest.model_dump(mode="json", by_alias=True) | {"checksums": checksums}
    text = json.dumps({"id": _compute_bundle_id(content)} | content, indent=1, ensure_ascii=False)
    directory.get_staging_path(MANIFEST_FILE).write_text(text + "\n", "utf-8", "backslashreplace")
    return Bundle.read_files(directory.staging_directory)
