"""Reading a user's text file, in whichever encoding and with whichever line ends it was saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from bs4.dammit import EncodingDetector, UnicodeDammit

from ..errors import InputError

_MOST_BYTES = 2**25


@contextmanager
def open_text(path: Path, most_bytes: int) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is over {most_bytes // 2**20:,} MiB, the limit for such a file.")
        with path.open(encoding=_encoding(path)) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or 'it is not a plain file'}.") from None
    except UnicodeError:
        raise InputError(f"{path} mixes encodings, or is not text. Save it again as UTF-8.") from None


def read_text(path: Path) -> str:
    with open_text(path, _MOST_BYTES) as file:
        return file.read(_MOST_BYTES)


def _encoding(path: Path) -> str | None:
    """A byte-order mark decides, and then three encodings in turn. A statistical guess can garble valid UTF-8."""
    with path.open("rb") as file:
        file.seek(0)  # A pipe cannot be read twice, and is refused here.
        telling = b"".join(islice((line for line in file if not line.isascii()), 1000)) if path.is_file() else b""
    marked = EncodingDetector.strip_byte_order_mark(telling)[1]
    return marked or UnicodeDammit(telling + b" ", user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding
