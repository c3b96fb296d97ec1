"""Errors whose message is meant for the user, and is shown without a traceback."""

import difflib
import textwrap
from collections.abc import Iterable


class FlkitError(Exception):
    """The work could not be finished."""

    exit_code = 1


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
    """Someone else's exception on one line."""
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 400)}"


def printable(text: object) -> str:
    """Another party's words, which must neither steer a terminal nor flood it."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:500])
