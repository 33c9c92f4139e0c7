"""Errors whose message is written for the user: it names the file, the cause and the remedy."""

from importlib.util import find_spec


class MillsightError(Exception):
    """Base of every error that Millsight raises on purpose."""


class ConfigError(MillsightError):
    """An argument, an option or a configuration file has an invalid value."""


class ImageError(MillsightError):
    """An image cannot be read."""


class DataError(MillsightError):
    """A data set cannot be used."""


class SourceError(MillsightError):
    """A frame source, such as a camera, a video or a directory, cannot be opened or read."""


class BundleError(MillsightError):
    """A model bundle is missing, damaged or too new."""


class OutputError(MillsightError):
    """Results cannot be written to the requested path."""


class MissingDependencyError(MillsightError):
    """A package of an optional extra is not installed."""


def require_packages(*packages: str, extra: str, feature: str) -> None:
    """Check that optional packages are installed, without importing them.

    Args:
        packages: Top-level import names, such as "torch".
        extra: The extra of Millsight that installs them, such as "train".
        feature: What needs them, as the subject of the message, such as "training".

    Raises:
        MissingDependencyError: If any of `packages` is missing.
    """
    missing = [package for package in packages if find_spec(package) is None]
    if missing:
        raise MissingDependencyError(
            f"{feature} needs {', '.join(missing)}. Install Millsight with its {extra} extra: "
            f'in its directory, run pip install ".[{extra}]"'
        )
