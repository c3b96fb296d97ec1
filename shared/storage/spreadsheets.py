"""CSV files that a spreadsheet opens as they are meant: in UTF-8, and with no cell run as a formula."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import FlkitError, InputError
from .run_folder import RunFolder


def csv_bytes(frame: pd.DataFrame) -> bytes:
    inert = frame.rename(columns=_inert)
    for place, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            inert.isetitem(place, frame.iloc[:, place].astype(object).map(_inert).array)
    return inert.to_csv(index=False).encode("utf-8-sig")


def check_output(path: str | Path, inputs: Iterable[object] = (), header: list[str] | None = None) -> Path:
    """Refuse what can be told before any work is done. Those of `inputs` that are no paths are passed over."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".csv" or os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise InputError(f"{path} is not the name of a CSV file. Give --output one, such as predictions.csv.")
    sources = (Path(source).expanduser() for source in inputs if isinstance(source, str | Path))
    if os.path.exists(path) and any(source.exists() and path.samefile(source) for source in sources):  # noqa: PTH110
        raise InputError(f"{path} is one of the inputs, and would be lost. Choose another --output.")
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))  # noqa: PTH110
    if not os.access(nearest, os.R_OK | os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise InputError(f"Cannot write {path}. Choose another --output.")
    if nearest == path and header:
        with path.open("rb") as file:
            if file.read(len(line := csv_bytes(pd.DataFrame(columns=header)))) not in (b"", line):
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


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula. A negative number is only a number."""
    risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"-[0-9.]+", value)
    return f"'{value}" if risky else value
