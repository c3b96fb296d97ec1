"""Reading a user's text file, in whichever encoding and with whichever line ends it was saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from bs4.dammit import EncodingDetector, UnicodeDammit

from ..errors import InputError

_MAX_BYTES = 2**25
_SAMPLED_LINES = 1000


@contextmanager
def open_text(path: Path, most_bytes: int) -> Iterator[TextIO]:
    """Open a text file of at most `most_bytes`, past any byte-order mark. A failure to read it becomes a message."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is over {most_bytes // 2**20:,} MiB, the limit for such a file.")
        with path.open(encoding=_detect_encoding(path)) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or 'it is not a plain file'}.") from None
    except UnicodeError:
        raise InputError(f"{path} mixes encodings, or is not text. Save it again as UTF-8.") from None


def read_text(path: Path) -> str:
    """Return the whole of a small text file, with "\\n" as the line end."""
    with open_text(path, _MAX_BYTES) as file:
        return file.read(_MAX_BYTES)


def _detect_encoding(path: Path) -> str | None:
    """Return the encoding that a byte-order mark names, or else the first of UTF-8, cp1252 and Latin-1 that fits.

    A statistical guess is avoided, because it can garble valid UTF-8.
    """
    sample = b""
    with path.open("rb") as file:
        file.seek(0)  # A pipe cannot be read twice, and is refused here.
        if path.is_file() and not _is_ascii(path):  # A device may never end.
            non_ascii_lines = (line for line in file if not line.isascii())
            sample = b"".join(islice(non_ascii_lines, _SAMPLED_LINES))
    _, marked = EncodingDetector.strip_byte_order_mark(sample)
    return marked or UnicodeDammit(sample + b" ", user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding


def _is_ascii(path: Path) -> bool:
    """Say whether a file is plain ASCII. Blocks show that several times as fast as lines do."""
    with path.open("rb") as file:
        return all(block.isascii() for block in iter(partial(file.read, 2**20), b""))
