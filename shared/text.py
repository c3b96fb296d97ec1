"""Reading a user's small text file."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from .errors import InputError

_MOST_BYTES = 2**25


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 2**20} MiB, too large to be the file that is meant.")
    # A byte-order mark decides, and then these in turn. A statistical guess can garble short, valid UTF-8.
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
