"""What the plant says about a coil: its id, product, order and size, as a JSON object."""

import codecs
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from millsight.core.text import escape_surrogates

TEXT_KEYS = ("product", "customer", "order", "heat")
"""Their values are strings, even if the plant sends numbers."""
SIZE_KEYS = ("width_mm", "thickness_mm")
"""Their values are positive numbers."""
MAX_METADATA_BYTES = 16_384
MAX_ID_LENGTH = 100
_MAX_TEXT_LENGTH = 200
_MAX_DEPTH = 8
_KNOWN_KEYS = ("id", *TEXT_KEYS, *SIZE_KEYS)
# In "1,250" the comma may separate thousands.
_DECIMAL_COMMA = re.compile(r"(?<=^0),|,(?=\d\d?$)")


class ParsedMetadata(NamedTuple):
    coil_id: str
    """Empty if the JSON has none."""
    metadata: dict[str, Any]
    """Without `id`. The known keys come first."""
    error: str | None
    """Why some or all of the JSON is unusable. The other fields have its valid part."""


class _Pairs(list[tuple[str, Any]]):
    """The members of a JSON object, in which a key may occur twice."""


def parse_coil_metadata(text: str) -> ParsedMetadata:
    """Parse the JSON object in `text`. Known keys may be in any letter case. Never raises."""
    try:
        pairs = json.loads(text, object_pairs_hook=_Pairs, strict=False)
    except (ValueError, RecursionError) as error:
        return ParsedMetadata("", {}, f"not valid JSON: {error}")
    if not isinstance(pairs, _Pairs):
        return ParsedMetadata("", {}, "expected a JSON object")
    values: dict[str, Any] = {}
    errors = []
    for raw_key, raw_value in pairs:
        key = _clean_text(raw_key)
        key = key.lower() if key.lower() in _KNOWN_KEYS else key
        try:
            value = _convert_value(key, raw_value)
        except ValueError as error:
            errors.append(f"{key[:_MAX_TEXT_LENGTH]} {error}")
            continue
        if value not in (None, "") and values.setdefault(key, value) != value:
            errors.append(f"{key[:_MAX_TEXT_LENGTH]} occurs twice, with different values")
    if "product" not in values and _has_product_key(list(values.values())):
        errors.append("product must be a key of the outermost object")
    ordered = {key: values[key] for key in _KNOWN_KEYS if key in values} | values
    return ParsedMetadata(ordered.pop("id", ""), ordered, "; ".join(errors[:3]) or None)


def decode_text(payload: bytes, errors: str = "strict") -> str:
    """Decode `payload` as UTF-8, or as UTF-16 with a byte order mark, handling `errors`."""
    is_utf16 = payload.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # PLCs pad strings with NUL.
    return payload.decode("utf-16" if is_utf16 else "utf-8-sig", errors).replace("\0", "").strip()


def decode_metadata(payload: bytes) -> ParsedMetadata:
    """Decode and parse the JSON object in `payload`. Never raises."""
    if len(payload) > MAX_METADATA_BYTES:
        return ParsedMetadata("", {}, f"it exceeds the limit of {MAX_METADATA_BYTES:,} bytes")
    try:
        return parse_coil_metadata(decode_text(payload))
    except UnicodeDecodeError:
        error = "not text in UTF-8, or in UTF-16 with a byte order mark"
        return parse_coil_metadata(decode_text(payload, "replace"))._replace(error=error)


def format_metadata(metadata: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a title and a text for each entry of `metadata`, for printing."""
    rows = []
    for key, value in metadata.items():
        if key in SIZE_KEYS:
            rows.append((key.removesuffix("_mm"), f"{value:g} mm"))
        elif isinstance(value, str):
            rows.append((key, value))
        else:
            rows.append((key, json.dumps(value, ensure_ascii=False)))
    return rows


def build_search_text(metadata: Mapping[str, Any]) -> str | None:
    """Return the values of `metadata`, one a line, or None if it is empty."""
    return "\n".join(text for _, text in format_metadata(metadata)) or None


def _has_product_key(value: Any) -> bool:
    if isinstance(value, dict):
        return "product" in map(str.lower, value) or _has_product_key(list(value.values()))
    return isinstance(value, list) and any(map(_has_product_key, value))


def _clean_text(text: str) -> str:
    """PLCs pad strings with NUL, which PostgreSQL cannot store."""
    return escape_surrogates(text.replace("\0", "")).strip()


def _convert_value(key: str, value: Any) -> Any:
    value = _convert_json(value, _MAX_DEPTH)
    if key not in _KNOWN_KEYS or value in (None, ""):
        return value
    shown = json.dumps(value)[:40]
    if key in SIZE_KEYS:
        try:
            size = float(_DECIMAL_COMMA.sub(".", str(value)))
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise ValueError(f"must be a positive number, not {shown}")
        return size
    max_length = MAX_ID_LENGTH if key == "id" else _MAX_TEXT_LENGTH
    if isinstance(value, bool | list | dict) or len(str(value)) > max_length:
        raise ValueError(f"must be text of at most {max_length} characters, not {shown}")
    if any(character < " " for character in str(value)):
        raise ValueError(f"must have no control characters, but is {shown}")
    return str(value)


def _convert_json(value: Any, max_depth: int) -> Any:
    if isinstance(value, str):
        return _clean_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"must be finite, not {value}")
    if not isinstance(value, list):
        return value
    if not max_depth:
        raise ValueError(f"is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(value, _Pairs):
        return {_clean_text(key): _convert_json(item, max_depth - 1) for key, item in value}
    return [_convert_json(item, max_depth - 1) for item in value]
