"""Fallback fonts for letters that matplotlib's own font lacks, such as Chinese ones."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from matplotlib import get_cachedir
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


@contextmanager
def fallback_fonts(figure: Figure) -> Iterator[None]:
    """Give each text of the figure the installed fonts that it needs. Draw the figure inside this block.

    If no font has a letter, one message replaces matplotlib's warning for each letter.
    """
    default_letters = _letters(findfont(FontProperties()))
    for text in figure.findobj(Text):
        lacking = {letter for letter in text.get_text() if letter.isprintable() and ord(letter) not in default_letters}
        fallbacks = sorted(set(filter(None, map(_family_with, lacking))))
        if fallbacks:
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@cache
def _family_with(letter: str) -> str | None:
    """Return the name of an installed font that has the letter, if there is one."""
    for font in fontManager.ttflist:
        # Last Resort has a box for every letter.
        if font.style == "normal" and "Last Resort" not in font.name and ord(letter) in _letters(font.fname):
            return font.name
    _complain_once()
    return None


@cache
def _complain_once() -> None:
    logging.getLogger(__name__).warning(
        "No installed font has all letters of your names, so figures show boxes for some. Install one, such as Noto "
        f"Sans CJK, delete the font list in {get_cachedir()}, and run flkit report."
    )


@cache
def _letters(file: str) -> frozenset[int]:
    """Return the code points that a font file can draw."""
    try:
        return frozenset(FT2Font(file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives those that are removed.
        return frozenset()
