"""Why something was not inspected: a code for programs, and a sentence for people."""

from enum import StrEnum


class ReasonCode(StrEnum):
    """The `code` beside each `reason` in a record. Compare the code, never the sentence."""

    TOO_DARK = "too_dark"
    PARTLY_DARK = "partly_dark"
    DARK_LANE = "dark_lane"
    DARK_ROWS = "dark_rows"
    SATURATED = "saturated"
    PARTLY_SATURATED = "partly_saturated"
    SATURATED_ROWS = "saturated_rows"
    BLURRED = "blurred"
    OUT_OF_DISTRIBUTION = "out_of_distribution"
    TOO_SMALL = "too_small"
    TOO_LARGE = "too_large"
    UNKNOWN_BIT_DEPTH = "unknown_bit_depth"
    NO_CLASS = "no_class"
    AMBIGUOUS_CLASS = "ambiguous_class"
    UNREADABLE = "unreadable"
    MISSING_VALUE = "missing_value"
    FRAMES_MISSING = "frames_missing"
    REPEATED_ROWS = "repeated_rows"
    CAMERA_LOST = "camera_lost"
    OVERLOAD = "overload"
    BETWEEN_CAMERAS = "between_cameras"
    NARROW_STRIP = "narrow_strip"
    UNCERTAIN_BOUNDARY = "uncertain_boundary"
    OTHER_MODEL = "other_model"
    OTHER = "other"
    """A stored reason that has no code, or a code from a later release."""

    @classmethod
    def _missing_(cls, value: object) -> "ReasonCode":
        return cls.OTHER


REASON_TEXTS = {
    ReasonCode.TOO_DARK: "too dark",
    ReasonCode.PARTLY_DARK: "partly too dark",
    ReasonCode.DARK_LANE: "too dark: a lane without light or without metal",
    ReasonCode.DARK_ROWS: "dark: no light, or no strip in view",
    ReasonCode.SATURATED: "saturated",
    ReasonCode.PARTLY_SATURATED: "partly saturated",
    ReasonCode.SATURATED_ROWS: "saturated, or no strip in view",
    ReasonCode.BLURRED: "blurred or featureless",
    ReasonCode.OUT_OF_DISTRIBUTION: "unlike the pictures that the model was trained on",
    ReasonCode.TOO_SMALL: "too small to judge",
    ReasonCode.TOO_LARGE: "much larger than the pictures that the model was trained on",
    ReasonCode.UNKNOWN_BIT_DEPTH: "too dark for 12 or 16 bits: set bits to 10 for a 10-bit camera",
    ReasonCode.NO_CLASS: "resembles no class",
    ReasonCode.AMBIGUOUS_CLASS: "resembles no one class clearly",
    ReasonCode.OVERLOAD: "inspection could not keep up",
    ReasonCode.BETWEEN_CAMERAS: "between cameras",
    ReasonCode.OTHER_MODEL: "inspected by the model of another product",
}
"""The sentence of each code that has a fixed one. Stored records without a code depend on these."""

REASON_SEPARATOR = "; "
_CODE_BY_TEXT = {text: code for code, text in REASON_TEXTS.items()}


def infer_reason_code(reason: str) -> ReasonCode:
    """Return the code of the first sentence in `reason`, which was stored without a code."""
    return _CODE_BY_TEXT.get(reason.partition(REASON_SEPARATOR)[0], ReasonCode.OTHER)
