"""Letters that matplotlib's own font lacks, such as Chinese ones, are drawn in an installed font that has them."""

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
def covered(figure: Figure) -> Iterator[None]:
    """For drawing the figure. Where no font helps, one message takes the place of a warning a letter."""
    usual = _letters(findfont(FontProperties()))
    for text in figure.findobj(Text):
        lacking = {letter for letter in text.get_text() if letter.isprintable() and ord(letter) not in usual}
        if spare := sorted({name for letter in lacking if (name := _family_with(letter))}):
            text.set_fontfamily([*text.get_fontfamily(), *spare])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@cache
def _family_with(letter: str) -> str | None:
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
    try:
        return frozenset(FT2Font(file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives those that are removed.
        return frozenset()
