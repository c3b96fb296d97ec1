"""Errors whose message is meant for the user, and is shown without a traceback."""

import difflib
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path


class FlkitError(Exception):
    """The work could not be finished."""

    exit_code = 1

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. flkit's own frames would only bury the message."""
        return [f"{type(self).__name__}: {self}"]


class InputError(FlkitError, ValueError):
    """An option or a file is wrong. The message names the cause and the cure."""

    exit_code = 2


class DivergedError(FlkitError):
    """Training blew up, so there is no result."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A did-you-mean sentence, or the list of choices when none is close."""
    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f'Did you mean "{known[close[0]]}"?' if close else f"Choose from {', '.join(known.values())}."


def describe(error: BaseException) -> str:
    """Someone else's exception on one line, with the last place that it passed in a user's own code."""
    libraries = ("<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    places = [
        f" ({frame.f_code.co_name} in {Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(libraries)
        and frame.f_code.co_filename.endswith(".py")  # Compiled libraries name their sources by relative paths.
        and not frame.f_globals.get("__name__", "").startswith("flkit.")
    ]
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 400)}{''.join(places[-1:])}"


def printable(text: object) -> str:
    """Another party's words, which must neither steer a terminal nor flood it."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:500])
