"""Writing CSV files that a spreadsheet opens correctly: in UTF-8, and with no cell run as a formula."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import FlkitError, InputError
from .run_folder import RunFolder


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Return a table as CSV, without its index. The byte-order mark tells Excel that it is UTF-8."""
    escaped = frame.rename(columns=_escape_formula)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(position, frame.iloc[:, position].astype(object).map(_escape_formula).array)
    return escaped.to_csv(index=False).encode("utf-8-sig")


def check_output(path: str | Path, inputs: Iterable[object] = (), header: list[str] | None = None) -> Path:
    """Return the path of an output file, or refuse it before any work is done.

    Args:
        path: Where the CSV file is to go.
        inputs: The command's inputs, none of which may be overwritten. Those that are not paths are ignored.
        header: The columns to be written. An existing file with other columns is not overwritten.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".csv" or os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise InputError(f"{path} is not the name of a CSV file. Give --output one, such as predictions.csv.")
    sources = (Path(source).expanduser() for source in inputs if isinstance(source, str | Path))
    if os.path.exists(path) and any(source.exists() and path.samefile(source) for source in sources):  # noqa: PTH110
        raise InputError(f"{path} is one of the inputs, and would be lost. Choose another --output.")
    nearest = next(one for one in (path, *path.absolute().parents) if os.path.exists(one))  # noqa: PTH110
    if not os.access(nearest, os.R_OK | os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise InputError(f"Cannot write {path}. Choose another --output.")
    if nearest == path and header:
        header_line = csv_bytes(pd.DataFrame(columns=header))
        with path.open("rb") as file:
            start = file.read(len(header_line))
        if start and start != header_line:
            raise InputError(f"{path} exists and holds another table. Remove it, or choose another --output.")
    return path


def write_table(frame: pd.DataFrame, path: str | Path, *, inputs: Iterable[object] = ()) -> Path:
    """Write `frame` without its index. It replaces only a file with the same header, which is an earlier output."""
    path = check_output(path, inputs, list(frame.columns))
    try:
        RunFolder(path.parent).write(path.name, csv_bytes(frame))
    except (OSError, FlkitError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise InputError(f"Cannot write {path}: {reason}. Choose another --output.") from None
    return path


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Negative numbers stay as they are."""
    risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"-[0-9.]+", value)
    return f"'{value}" if risky else value
