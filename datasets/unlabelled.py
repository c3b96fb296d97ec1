"""New rows to predict on, read as the training data was."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..shared.arrays import Array
from ..shared.errors import InputError
from ..shared.options import expanded
from ..shared.storage.run_folder import Json
from .images.folders import image_files, read_image
from .images.npz import as_inputs, load_arrays
from .tables.features.encoder import Features
from .tables.reader import read_table
from .tables.words import column_key

# A fixed size, since the last digits of a sum can depend on the batch. Scoring in training uses the same.
BATCH = 128
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Unlabelled:
    """`keys` tells the rows apart, and `batches` yields them as they would be stored, before scaling.

    The `blank` rows have nothing to predict from.
    """

    keys: pd.DataFrame
    batches: Iterator[Array]
    notes: list[str] = field(default_factory=list)
    blank: Array | None = None


def table_rows(source: Any, about: Json, ids: Sequence[str], header: bool | None) -> Unlabelled:
    """Without `ids`, the columns that training left out as IDs go along."""
    features = Features.from_json(about["features"])
    header = about["header"] if header is None else header
    table = read_table(
        source, header=header, text=features.categorical, only=features.columns, like=about.get("conventions")
    )
    frame = table.frame.set_axis(table.positions)
    typed = {column_key(column) for column in features.columns}
    if not about["header"]:
        _require_same_places(frame, about, table.name)
    alike = {column_key(column) for column, why in features.dropped.items() if "IDs" in why}
    alike |= set(map(column_key, about.get("ids", ())))
    columns = [table.column(name, "--id") for name in ids] or [str(c) for c in frame if column_key(c) in alike - typed]
    # Empty rows keep their places, so that the result lines up with the source.
    if isinstance(source, pd.DataFrame):
        frame = frame.reindex(range(len(source)))
    elif not columns:
        frame = frame.reindex(range(table.positions[-1] + 1))
    keys = frame[list(dict.fromkeys(columns))] if columns else pd.DataFrame({"row": np.arange(1, len(frame) + 1)})
    keys.index = source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(keys))
    x = features.transform(frame)
    notes = [
        f'Column "{column}" has a value that training never saw, and that counts for nothing, in {count:,} of the rows.'
        for column, count in features.unseen(frame).items()
    ]
    if (blank := features.blank(frame)).any():
        notes.append(f"Rows with no prediction, as all of the model's columns are empty there: {blank.sum():,}.")
    return Unlabelled(keys, _batches(x), notes, blank)


def other_rows(source: Any, shape: tuple[int, ...], scale: Array, resize: bool) -> Unlabelled:
    """From an array, an .npz file, an image or a folder of images."""
    if not isinstance(source, str | os.PathLike):
        return _array_rows(np.asarray(source), "The array", shape, scale, [])
    path = expanded(os.fspath(source))
    try:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        if path.suffix.lower() == ".npz":
            arrays = load_arrays(path, ("x", "x_test"))
            key = next((key for key in ("x", "x_test") if key in arrays), next(iter(arrays), ""))
            if key not in ("x", "x_test") and len(arrays) != 1:
                raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}. Name the rows to predict on x.")
            notes = [f"The rows are those of {key}."] * (len(arrays) > 1)
            return _array_rows(arrays[key], f"{key} in {path}", shape, scale, notes)
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise InputError(f"The model takes rows of shape {shape}, which no image file holds. Pass an .npz file.")
        files = image_files(path) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in files]
    groups = (files[at : at + BATCH] for at in range(0, len(files), BATCH))
    batches = (np.stack([_image(file, shape, scale, resize) for file in group]) for group in groups)
    return Unlabelled(pd.DataFrame({"file": names}), batches)


def _require_same_places(frame: pd.DataFrame, about: Json, name: str) -> None:
    """Numbered columns shift when one is taken out, unless it is the last."""
    width = about["width"]
    if frame.shape[1] != width and not (frame.shape[1] == width - 1 and about["label"] == str(width)):
        raise InputError(
            f"{name} has {frame.shape[1]} columns, and the model knows {width} by their number. "
            "Keep every column in its place, with ? where the label or a value is unknown."
        )


def _array_rows(array: Array, where: str, shape: tuple[int, ...], scale: Array, notes: list[str]) -> Unlabelled:
    x = as_inputs(array, where)
    if x.shape[1:] != shape:
        raise InputError(f"{where} has shape {array.shape}, and the model takes rows of {shape}. Stack such rows.")
    if x.ndim == 4:
        _require_range(x[:1000], scale, where)
    return Unlabelled(pd.DataFrame({"row": np.arange(1, len(x) + 1)}), _batches(x), notes)


def _image(file: Path, shape: tuple[int, ...], scale: Array, resize: bool) -> Array:
    image = read_image(file, (shape[2], shape[1]) if resize else None)
    if image.shape[1:] != shape[1:]:
        raise InputError(f"{file} is {image.shape[:0:-1]} pixels, and the model takes {shape[:0:-1]}. Pass --resize.")
    _require_range(image[None], scale, str(file))
    if image.dtype == np.uint8 and scale > 1000:
        raise InputError(f"{file} has 8 bits a channel, and the training images had more. Save it at their depth.")
    return np.tensordot(_LUMA, image, 1)[None] if len(image) > shape[0] else np.broadcast_to(image, shape)


def _require_range(x: Array, scale: Array, where: str) -> None:
    """0 to 1 against 0 to 255, either way round, would give quietly wrong predictions."""
    peak = float(np.median(np.abs(x).reshape(len(x), -1).max(axis=1)))
    if peak > 8 * scale or (x.dtype != np.uint8 and 0 < 100 * peak < scale and peak <= 1):
        raise InputError(f"{where} reaches {peak:g}, and the training images reached {scale:g}. Scale them alike.")


def _batches(x: Array) -> Iterator[Array]:
    return (x[at : at + BATCH] for at in range(0, len(x), BATCH))
