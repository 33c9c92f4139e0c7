"""Choosing a font for each character, so that no name prints as empty boxes."""

import hashlib
import threading
import unicodedata
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont, stringWidth
from reportlab.pdfbase.ttfonts import TTFont

from millsight.core.errors import ConfigError

REGULAR, BOLD = "Lato-Regular", "Lato-Bold"
FONT_LOCK = threading.Lock()
"""ReportLab's fonts are global, and embedding one moves a shared file position."""
TextRun = tuple[str, str]
"""A font's name, and text."""

# PDF's standard East Asian fonts, which the viewer supplies. Each covers its codec's characters.
_CHINESE, _JAPANESE, _KOREAN = "STSong-Light", "HeiseiKakuGo-W5", "HYGothic-Medium"
_CODEC_BY_CID_FONT = {_CHINESE: "gbk", _JAPANESE: "cp932", _KOREAN: "cp949"}
_RIGHT_TO_LEFT_CLASSES = ("R", "AL")
_MAX_NAMED_CHARACTERS = 8


@cache
def _register_truetype_font(name: str, path: str) -> frozenset[int]:
    """Returns the code points that have a glyph."""
    font = TTFont(name, path)
    registerFont(font)
    return frozenset(code for code, glyph in font.face.charToGlyph.items() if glyph)


@cache
def _register_cid_font(name: str) -> None:
    registerFont(UnicodeCIDFont(name))


class FontSelector:
    """Uses Lato, then the TrueType file `fallback_path`, then the standard East Asian fonts.

    A character that none of them has is printed as its code point, such as [U+0627].
    """

    def __init__(self, fallback_path: Path | None = None) -> None:
        directory = files("fontpkg_lato") / "files"
        with FONT_LOCK:
            self._codes = {
                name: _register_truetype_font(name, str(directory / f"{name}.ttf"))
                for name in (REGULAR, BOLD)
            }
            self._fallback_names = []
            if fallback_path:
                name = f"Fallback-{hashlib.sha256(bytes(fallback_path)).hexdigest()[:8]}"
                try:
                    self._codes[name] = _register_truetype_font(name, str(fallback_path))
                except Exception as error:  # A damaged file fails with any of several types.
                    raise ConfigError(
                        f"{fallback_path}: not a TrueType font that can be embedded: {error}"
                    ) from error
                self._fallback_names = [name]
        self._missing_characters: set[str] = set()
        self.uses_viewer_fonts = False

    def split_runs(self, text: str, font_name: str = REGULAR) -> list[TextRun]:
        """Return `text` on one line, in runs of `font_name` and of the fonts that replace it."""
        text = " ".join(unicodedata.normalize("NFC", text).split())
        if text.isascii() and text.isprintable():
            return [(font_name, text)]
        has_kana = any("\u3040" <= character <= "\u30ff" for character in text)
        cid_fonts = [_JAPANESE, *_CODEC_BY_CID_FONT] if has_kana else list(_CODEC_BY_CID_FONT)
        runs = (self._select_font(character, font_name, cid_fonts) for character in text)
        return [
            (name, "".join(run[1] for run in group))
            for name, group in groupby(runs, lambda run: run[0])
        ]

    def build_markup(self, text: str, font_name: str = REGULAR) -> str:
        """Return the markup of a `Paragraph` that shows `text` literally, in `font_name`."""
        runs = self.split_runs(text, font_name)
        return "".join(f'<font name="{name}">{escape(run)}</font>' for name, run in runs)

    def fit_runs(self, text: str, font_size: float, max_width: float) -> list[TextRun]:
        """Return the runs of `text`, cut with an ellipsis to `max_width` at `font_size`."""
        runs = self.split_runs(text)
        length = min(len(text), int(4 * max_width / font_size))
        while sum(stringWidth(run, name, font_size) for name, run in runs) > max_width:
            length -= 1
            runs = self.split_runs(f"{text[:length]}…")
        return runs

    def list_warnings(self) -> list[str]:
        """Return what the user should know about the text so far."""
        warnings = []
        if missing := sorted(self._missing_characters):
            codes = ", ".join(f"U+{ord(item):04X}" for item in missing[:_MAX_NAMED_CHARACTERS])
            warnings.append(
                f"characters that cannot be typeset are printed as their codes: {codes}"
            )
        if self.uses_viewer_fonts:
            warnings.append(
                "Chinese, Japanese or Korean text needs a font on the reader's computer; "
                "to embed one, give a TrueType file as the font"
            )
        return warnings

    def _select_font(self, character: str, font_name: str, cid_fonts: list[str]) -> TextRun:
        # ReportLab would set right-to-left text in reverse order.
        is_reversed = unicodedata.bidirectional(character) in _RIGHT_TO_LEFT_CLASSES
        if character.isprintable() and not is_reversed:
            for name in (font_name, *self._fallback_names):
                if ord(character) in self._codes[name]:
                    return name, character
            for name in cid_fonts:
                with suppress(UnicodeEncodeError):
                    character.encode(_CODEC_BY_CID_FONT[name])
                    _register_cid_font(name)
                    self.uses_viewer_fonts = True
                    return name, character
        self._missing_characters.add(character)
        return font_name, f"[U+{ord(character):04X}]"
