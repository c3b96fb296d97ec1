"""Reading new rows to predict on, in the way that the training data was read."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..shared.arrays import Array
from ..shared.errors import InputError
from ..shared.options import expanded
from ..shared.storage.run_folder import Json
from .checks.new_rows import notes_on_new_rows
from .images.folders import image_files, read_image, width_and_height
from .images.formats import ARRAY_READERS
from .images.npz import as_inputs, load_arrays, typical_peak
from .scaling import Scaling
from .tables.features.encoder import Features
from .tables.reader import Table, read_table
from .tables.words import column_key

# The size is fixed, since the last digits of a sum can depend on the batch. Scoring during training uses the same.
BATCH_SIZE = 128
_GREY_FROM_RGB = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class UnlabelledRows:
    """Rows to predict on.

    Attributes:
        keys: The columns that tell the rows apart in the output: IDs, file names or row numbers.
        batches: The inputs, before scaling.
        notes: Sentences about anything unusual in the rows.
        blank: Which rows have nothing to predict from, if there can be such rows.
    """

    keys: pd.DataFrame
    batches: Iterator[Array]
    notes: list[str] = field(default_factory=list)
    blank: Array | None = None


def table_rows(
    source: Any,
    about: Json,
    ids: Sequence[str],
    header: bool | None,
    *,
    empty_at_a_site: Sequence[str] = (),
    ignore_checks: bool = False,
    encode: Callable[[pd.DataFrame], Array] | None = None,
) -> UnlabelledRows:
    """Read, check and encode a table or DataFrame, given what the run's records say `about` the training table.

    `encode` is for a model that does not take the inputs of `Features.transform`.
    """
    features = Features.from_json(about["features"])
    header = about["header"] if header is None else header
    table = read_table(
        source, header=header, text=features.categorical, only=features.columns, like=about.get("conventions")
    )
    frame = table.frame.set_axis(table.positions)
    if not about["header"]:
        _require_same_column_numbers(frame, about, table.name)
    id_columns = [table.column(name, "--id") for name in ids] or _id_columns(table, features, about)
    # Empty rows keep their places, so that the result lines up with the source.
    if isinstance(source, pd.DataFrame):
        frame = frame.reindex(range(len(source)))
    elif not id_columns:
        frame = frame.reindex(range(table.positions[-1] + 1))
    keys = frame[list(dict.fromkeys(id_columns))] if id_columns else _row_numbers(len(frame))
    keys.index = source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(keys))

    x = (encode or features.transform)(frame)
    blank = features.blank(frame)
    notes = notes_on_new_rows(features, frame[~blank], table.name, empty_at_a_site, ignore_checks=ignore_checks)
    if blank.any():
        notes.append(f"Rows with no prediction, as all of the model's columns are empty there: {blank.sum():,}.")
    return UnlabelledRows(keys, _batches(x), notes, blank)


def array_rows(source: Any, shape: tuple[int, ...], scaling: Scaling, resize: bool) -> UnlabelledRows:
    """Read an array, a file of arrays, an image or a folder of images, for a model that takes rows of `shape`."""
    if not isinstance(source, str | os.PathLike):
        return _from_array(np.asarray(source), "The array", shape, scaling, [])
    path = expanded(os.fspath(source))
    try:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        if path.suffix.lower() == ".npz":
            return _from_npz(path, shape, scaling)
        if reader := ARRAY_READERS.get(path.suffix.lower()):
            return _from_array(reader(path, "auto").x, str(path), shape, scaling, [])
        return _from_images(path, shape, scaling, resize)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _id_columns(table: Table, features: Features, about: Json) -> list[str]:
    """Return the table's columns that training left out as IDs."""
    keys = {column_key(column) for column, reason in features.dropped.items() if "IDs" in reason}
    keys.update(column_key(column) for column in about.get("ids", ()))
    keys.difference_update(column_key(column) for column in features.columns)
    return [str(column) for column in table.frame if column_key(column) in keys]


def _require_same_column_numbers(frame: pd.DataFrame, about: Json, name: str) -> None:
    """Refuse a table without a header whose columns have shifted. Only labels in the last columns may be left out."""
    width = about["width"]
    label_columns = {*about["label"].split(","), about.get("time")}
    absent = {str(number + 1) for number in range(frame.shape[1], width)}
    lacks_only_the_label = bool(absent) and absent <= label_columns
    if frame.shape[1] != width and not lacks_only_the_label:
        raise InputError(
            f"{name} has {frame.shape[1]} columns, and the model knows {width} by their number. "
            "Keep every column in its place, with ? where the label or a value is unknown."
        )


def _from_npz(path: Path, shape: tuple[int, ...], scaling: Scaling) -> UnlabelledRows:
    """Read the array named x or x_test, or else the only array."""
    wanted = ("x", "x_test")
    arrays = load_arrays(path, wanted)
    names = list(arrays) if len(arrays) == 1 else [name for name in wanted if name in arrays]
    if not names:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}. Name the rows to predict on x.")
    notes = [f"The rows are those of {names[0]}."] if len(arrays) > 1 else []
    return _from_array(arrays[names[0]], f"{names[0]} in {path}", shape, scaling, notes)


def _from_array(array: Array, where: str, shape: tuple[int, ...], scaling: Scaling, notes: list[str]) -> UnlabelledRows:
    x = as_inputs(array, where)
    if x.shape[1:] != shape:
        raise InputError(f"{where} has shape {array.shape}, and the model takes rows of {shape}. Stack such rows.")
    if scaling.method == "lookup":
        if not np.array_equal(x, np.rint(x)):
            raise InputError(f"{where} has fractions, and the model looks up whole numbers. Pass the ids unscaled.")
    elif x.ndim == 4:
        _require_training_range(x, scaling.largest, where)
    return UnlabelledRows(_row_numbers(len(x)), _batches(x), notes)


def _from_images(path: Path, shape: tuple[int, ...], scaling: Scaling, resize: bool) -> UnlabelledRows:
    """List the images now, and decode them one batch at a time."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"The model takes rows of shape {shape}, which no image file holds. Pass an .npz file.")
    files = image_files(path) if path.is_dir() else [path]
    names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in files]

    def batches() -> Iterator[Array]:
        for start in range(0, len(files), BATCH_SIZE):
            batch = files[start : start + BATCH_SIZE]
            yield np.stack([_read_like_training(file, shape, scaling.largest, resize) for file in batch])

    return UnlabelledRows(pd.DataFrame({"file": names}), batches())


def _read_like_training(file: Path, shape: tuple[int, ...], largest: float, resize: bool) -> Array:
    """Read one image with the size and the channels of the training images."""
    size = width_and_height(shape)
    image = read_image(file, size if resize else None)
    if image.shape[1:] != shape[1:]:
        raise InputError(
            f"{file} is {width_and_height(image.shape)} pixels, and the model takes {size}. Pass --resize."
        )
    _require_training_range(image[None], largest, str(file))
    if image.dtype == np.uint8 and largest > 1000:
        raise InputError(f"{file} has 8 bits per channel, and the training images had more. Save it at their depth.")
    if len(image) > shape[0]:
        return np.tensordot(_GREY_FROM_RGB, image, 1)[None]
    return np.broadcast_to(image, shape)


def _require_training_range(x: Array, largest: float, where: str) -> None:
    """Refuse values from 0 to 1 where training had 0 to 255, or the reverse. They would give wrong predictions."""
    peak = typical_peak(x)
    too_bright = peak > 8 * largest
    too_faint = x.dtype != np.uint8 and 0 < 100 * peak < largest and peak <= 1
    if too_bright or too_faint:
        raise InputError(f"{where} reaches {peak:g}, and the training images reached {largest:g}. Scale them alike.")


def _row_numbers(count: int) -> pd.DataFrame:
    return pd.DataFrame({"row": np.arange(1, count + 1)})


def _batches(x: Array) -> Iterator[Array]:
    return (x[start : start + BATCH_SIZE] for start in range(0, len(x), BATCH_SIZE))
