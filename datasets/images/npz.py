"""A user's .npz file."""

import zlib
from collections.abc import Collection
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError, describe
from ..dataset import MOST_BYTES, Source

_SUFFIXES = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}
_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_KEYS = {"class_names", *(f"{letter}_{suffix}" for letter in "xy" for suffix in _SUFFIXES)}


def read_npz(path: Path) -> Source:
    """Read x_train, y_train, x_test and y_test, and where they are there x_val, y_val and class_names."""
    arrays = load_arrays(path, _KEYS)
    suffixes = [suffix for suffix in _SUFFIXES if {f"x_{suffix}", f"y_{suffix}"} & arrays.keys()]
    for key in (*_REQUIRED, *(f"{letter}_{suffix}" for suffix in suffixes for letter in "xy")):
        if key not in arrays:
            raise InputError(
                f"{path} has no array {key}. It holds {', '.join(arrays) or 'nothing'}; "
                f"save it with numpy.savez and the names {', '.join(_REQUIRED)}."
            )
    inputs = [as_inputs(arrays[f"x_{suffix}"], f"x_{suffix} in {path}") for suffix in suffixes]
    labels = [_labels(arrays[f"y_{suffix}"], f"y_{suffix} in {path}") for suffix in suffixes]
    for suffix, x, y in zip(suffixes, inputs, labels, strict=True):
        if len(x) != len(y):
            raise InputError(f"In {path}, x_{suffix} has {len(x)} rows and y_{suffix} has {len(y)}. They must match.")
        if x.shape[1:] != inputs[0].shape[1:]:
            shapes = f"x_train is {arrays['x_train'].shape} and x_{suffix} is {arrays[f'x_{suffix}'].shape}"
            raise InputError(f"In {path}, {shapes}. Their rows must have one shape.")
    _require_one_range(path, suffixes, inputs)
    y, classes = _encode(np.concatenate(labels), arrays.get("class_names"), path)
    given = np.repeat([_SUFFIXES[suffix] for suffix in suffixes], [len(x) for x in inputs])
    return Source(np.ascontiguousarray(np.concatenate(inputs)), y, classes, given)


def load_arrays(path: Path, wanted: Collection[str]) -> dict[str, Array]:
    """Arrays that are not `wanted` come back empty, unless there is only one."""
    if not is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Pass one saved by numpy.savez, or a folder of images.")
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MOST_BYTES:
            with np.load(path) as file:
                used = [key for key in file if key.lower() in wanted or len(file) == 1]
                return {key.lower(): np.asarray(file[key] if key in used else ()) for key in file}
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({describe(error)}). Save it again with numpy.savez, as arrays of numbers or "
            "text (labels.astype(str)); flkit never loads Python objects."
        ) from None
    raise InputError(f"{path} holds {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30}. Use fewer rows.")


def as_inputs(x: Array, where: str) -> Array:
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise InputError(f"{where} is {x.dtype} of shape {x.shape}. It must be numbers: images, or rows of features.")
    if x.dtype != np.uint8:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        if bad := np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(axis=1)).tolist():
            raise InputError(f"{where} has NaN or infinite values, first in row {bad[0]}. Fill or drop them.")
    if x.ndim < 4:
        return x[:, None] if x.ndim == 3 else x
    if x.shape[1] == x.shape[3]:
        raise InputError(f"{where} has shape {x.shape}, which hides which axis is the channels. Crop a column.")
    return x if x.shape[1] < x.shape[3] else x.transpose(0, 3, 1, 2)


def _require_one_range(path: Path, suffixes: list[str], inputs: list[Array]) -> None:
    """Dividing only one split by 255 is a common slip, and would give a quietly wrong score."""
    peaks = [float(np.median(np.abs(x[:1000]).reshape(-1, x[0].size).max(axis=1))) for x in inputs]
    for suffix, peak in zip(suffixes, peaks, strict=True):
        if max(peak, peaks[0]) > 100 * min(peak, peaks[0]) > 0:
            raise InputError(
                f"In {path}, typical rows reach {peaks[0]:g} in x_train and {peak:g} in x_{suffix}. Scale them alike."
            )


def _labels(y: Array, where: str) -> Array:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "biufSU":
        raise InputError(f"{where} is {y.dtype} of shape {y.shape}. It must hold one label a row, or be one-hot.")
    if y.dtype.kind in "SU":
        return np.strings.strip(np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y)
    if bad := np.flatnonzero(~np.isfinite(y) | (y != np.round(y.astype(float)))).tolist():
        raise InputError(f"{where} has {y[bad[0]]} in row {bad[0]}. Labels must be whole numbers or text.")
    return y.astype(np.int64)


def _encode(labels: Array, names: Array | None, path: Path) -> tuple[Rows, tuple[str, ...]]:
    values, codes = np.unique(labels, return_inverse=True)
    if names is not None and labels.dtype.kind == "i":
        names = _labels(names, f"class_names in {path}")
        if len(names) != len(values) and not 0 <= values[0] <= values[-1] < len(names):
            raise InputError(f"{path} has {len(names)} class_names for {len(values)} labels. Give each label one.")
        values = names if len(names) == len(values) else names[values]
    return codes.astype(np.int64), tuple(map(str, values))
