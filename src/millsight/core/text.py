"""Conversion of text for storage."""


def escape_surrogates(text: str) -> str:
    """Replace the lone surrogates in `text`, which file names may hold, by backslash escapes."""
    return text.encode("utf-8", "backslashreplace").decode()
