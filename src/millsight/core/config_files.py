"""Reading and validation of TOML configuration, and the field types that it shares."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
)

from millsight.core.errors import ConfigError

_MAX_FILE_BYTES = 1_000_000


def _normalize_keyword(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return value.strip().lower().replace("center", "centre")


def _resolve_path(value: str, info: ValidationInfo) -> str:
    if info.context is None or "://" in value:
        return value
    return str(info.context / Path(value).expanduser())


CASE_INSENSITIVE = BeforeValidator(_normalize_keyword)
NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Face = Annotated[Literal["top", "bottom"], CASE_INSENSITIVE]
ConfigPath = Annotated[str, AfterValidator(_resolve_path)]
"""A URL, or a path that is relative to the configuration file's directory."""
ConfigT = TypeVar("ConfigT", bound=BaseModel)


def read_toml(path: str | Path) -> dict[str, Any]:
    """Parse the UTF-8 TOML file at `path`, or raise `ConfigError`."""
    try:
        if Path(path).stat().st_size > _MAX_FILE_BYTES:
            raise ConfigError(f"{path}: the file exceeds the limit of 1 MB for settings")
        return parse_toml(Path(path).read_text("utf-8"), path)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: save the file as UTF-8, as TOML requires") from error


def parse_toml(text: str, origin: str | Path) -> dict[str, Any]:
    """Parse `text`, or raise a `ConfigError` that names its `origin`."""
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{origin}: not valid TOML: {error}") from error


def parse_config(
    config_class: type[ConfigT],
    content: Any,
    origin: str | Path,
    base_directory: Path | None = None,
) -> ConfigT:
    """Validate `content` as `config_class`, or raise a `ConfigError` that lists each invalid key.

    `origin` names the content in the error. `ConfigPath` fields are resolved against
    `base_directory`, if it is given.
    """
    try:
        return config_class.model_validate(content, context=base_directory)
    except ValidationError as error:
        lines = [f"{origin} cannot be used"]
        for detail in error.errors():
            if detail["type"] == "too_short" and detail["input"]:
                continue  # A consequence of invalid entries, which have errors of their own.
            cause = detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden":
                cause = "unknown key"
            key = _format_key(detail["loc"])
            lines.append(f"{key}: {cause}" if key else cause)
        # The ValidationError quotes its input, which may hold a secret.
        raise ConfigError("\n  ".join(lines)) from None


def _format_key(location: tuple[int | str, ...]) -> str:
    """Join a key's parts with dots. The entries of an array count from 1."""
    return ".".join(str(part + 1) if isinstance(part, int) else part for part in location)
