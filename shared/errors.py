"""Errors whose message is meant for the user, and helpers that make text safe to show in a terminal."""

import difflib
import re
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path

from .installed import is_library_file

_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f"  # The C0 and C1 controls, except for tab and newline.
    r"\u2028-\u202e\u2066-\u2069"  # Line separators, and the marks that reorder the text after them.
    r"\ud800-\udfff]"  # Stand-ins for the undecodable bytes of a file name, which would be written back raw.
)
_MAX_PEER_TEXT = 500


class FlkitError(Exception):
    """The work could not be finished. The command shows the message without a traceback."""

    exit_code = 1

    def __str__(self) -> str:
        # Messages quote files and peers. Escaping here covers every place where an error is printed.
        return escape_controls(super().__str__())

    def _render_traceback_(self) -> list[str]:
        """Tell IPython to show only the message, which flkit's own frames would bury."""
        return [f"{type(self).__name__}: {self}"]


class InputError(FlkitError, ValueError):
    """An option or a file is wrong. The message names the cause and the cure."""

    exit_code = 2


class DivergedError(FlkitError):
    """Training diverged, so there is no result."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a did-you-mean sentence, or one that lists the choices when none is close."""
    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f'Did you mean "{known[close[0]]}"?' if close else f"Choose from {', '.join(known.values())}."


def describe(error: BaseException) -> str:
    """Describe any exception on one line, with the last place in the user's own code that it passed through."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        # Compiled libraries name their sources by relative paths, which do not end in .py.
        in_library = not file.endswith(".py") or is_library_file(file)
        in_flkit = frame.f_globals.get("__name__", "").startswith("flkit.")
        if not in_library and not in_flkit:
            place = f" ({frame.f_code.co_name} in {Path(file).name}, line {line})"
    return escape_controls(f"{type(error).__name__}: {textwrap.shorten(str(error), 400)}{place}")


def escape_controls(text: str) -> str:
    r"""Spell out each character that could steer a terminal, as in `\x1b`. Tabs and line breaks stay.

    Everything that flkit prints passes through this, so names from files and peers need no care of their own.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def printable(text: object) -> str:
    """Reduce a peer's text to one short line, so that it can neither flood the terminal nor pose as flkit's output."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:_MAX_PEER_TEXT])
