"""Finds fonts for characters that Matplotlib's default font lacks, such as Chinese class names."""

import logging
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)


@cache
def _list_font_files() -> list[str]:
    """The default font, then the installed ones, including any newer than Matplotlib's cache."""
    cached = [
        entry.fname for entry in font_manager.fontManager.ttflist if "Last Resort" not in entry.name
    ]
    default = font_manager.findfont(font_manager.FontProperties())
    return [default, *sorted({*cached, *font_manager.findSystemFonts()})]


@cache
def _find_family(character: str) -> str | None:
    """The first font family that has `character` in a regular style."""
    for path in _list_font_files():
        with suppress(OSError, RuntimeError, NotImplementedError):  # a damaged or bitmap font
            entry = font_manager.ttfFontProperty(font := FT2Font(path))
            is_regular = (entry.style, entry.weight) == ("normal", 400)
            if is_regular and font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)
                return entry.name
    return None


def _escape_missing(text: str) -> str:
    return "".join(c if c.isascii() or _find_family(c) else ascii(c)[1:-1] for c in text)


def apply_fallback_fonts(figure: Any) -> None:
    """Give each text the fonts that it needs. A character that none has becomes its escape."""
    missing = set()
    for text in figure.findobj(Text):
        families = {c: _find_family(c) for c in text.get_text() if not c.isascii()}
        text.set_fontfamily(
            [*text.get_fontfamily(), *dict.fromkeys(filter(None, families.values()))]
        )
        missing |= {c for c, family in families.items() if not family and c.isprintable()}
    for axis in figure.findobj(Axis):  # drawing sets tick labels again, from their formatter
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if (escaped := list(map(_escape_missing, labels))) != labels:
            axis.set_ticklabels(escaped)
    for text in figure.findobj(Text):
        text.set_text(_escape_missing(text.get_text()))
    if missing:
        characters = "".join(sorted(missing))[:20]
        log.warning("No installed font has '%s'. Install one, such as Noto Sans CJK.", characters)
