"""Class-name normalisation."""

import unicodedata


def normalize_class_name(name: str) -> str:
    """Return the key of the class `name`, which ignores letter case, spacing and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
