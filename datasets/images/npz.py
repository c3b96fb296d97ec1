"""Reading a user's .npz file."""

import zlib
from collections.abc import Collection
from itertools import product
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np

from ...shared.arrays import Array
from ...shared.errors import InputError, describe
from ..dataset import MOST_BYTES, RawData, SiteAssignment
from ..spec import MOST_CLIENTS, TaskName
from ..tables.words import in_natural_order
from .array_labels import one_value_per_row, read_array_labels

# The split that the end of an array's name stands for.
_SUFFIXES = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}
_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_KNOWN = {"class_names", *(f"{prefix}_{suffix}" for prefix in ("x", "y", "time", "client") for suffix in _SUFFIXES)}
_LARGEST_EXACT_IN_FLOAT32 = 2**24


def read_npz(path: Path, task: TaskName = "auto") -> RawData:
    """Read x_train, y_train, x_test and y_test, and any x_val, y_val, class_names, time_ and client_ arrays."""
    arrays = load_arrays(path, _KNOWN)
    suffixes = [suffix for suffix in _SUFFIXES if any(name.endswith(f"_{suffix}") for name in arrays.keys() & _KNOWN)]
    present = {name.partition("_")[0] for name in arrays.keys() & _KNOWN}
    prefixes = ["x", "y", *(prefix for prefix in ("time", "client") if prefix in present)]
    _require_known_names(path, arrays, suffixes, prefixes)

    inputs = [as_inputs(arrays[f"x_{suffix}"], f"x_{suffix} in {path}") for suffix in suffixes]
    for suffix, x in zip(suffixes, inputs, strict=True):
        if x.shape[1:] != inputs[0].shape[1:]:
            shapes = f"x_train is {arrays['x_train'].shape} and x_{suffix} is {arrays[f'x_{suffix}'].shape}"
            raise InputError(f"In {path}, {shapes}. Their rows must have one shape.")
    _require_equal_rows(path, arrays, prefixes, suffixes)
    _require_one_range(path, suffixes, inputs)

    x = concatenate_inputs(inputs)
    labels = read_array_labels(path, arrays, suffixes, task)
    given_split = np.repeat([_SUFFIXES[suffix] for suffix in suffixes], [len(part) for part in inputs])
    sites = _site_assignment(one_value_per_row(path, arrays, "client", suffixes), path) if "client" in present else None
    pixels = x.dtype == np.uint8 and x.ndim == 4
    return RawData(x, labels.y, labels.classes, given_split, pixels, sites, labels.numeric, labels.note)


def load_arrays(path: Path, wanted: Collection[str]) -> dict[str, Array]:
    """Load an .npz file, with its names in lower case.

    An array that is not `wanted` is not read and comes back empty, unless it is the only one.
    """
    if not is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file. Pass one saved by numpy.savez, or a folder of images.")
    arrays = {}
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MOST_BYTES:
            with np.load(path) as file:
                names = list(file)
                for name in names:
                    is_wanted = name.lower() in wanted or len(names) == 1
                    arrays[name.lower()] = np.asarray(file[name] if is_wanted else ())
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({describe(error)}). Save it again with numpy.savez, as arrays of numbers or "
            "text (labels.astype(str)); flkit never loads Python objects."
        ) from None
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30}. Use fewer rows."
        )
    if len(arrays) < len(names):
        raise InputError(f"{path} has arrays whose names differ only in case: {', '.join(names)}. Keep one of each.")
    return arrays


def as_inputs(x: Array, where: str) -> Array:
    """Check a user's array, and bring it to the shape (rows, features) or (rows, channels, height, width).

    Bytes stay bytes to save memory. Other numbers become float32, except integers that it would round.
    """
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise InputError(f"{where} is {x.dtype} of shape {x.shape}. It must be numbers: images, or rows of features.")
    if x.dtype.kind in "iu" and _LARGEST_EXACT_IN_FLOAT32 < int(x.max()) < 2**63:
        x = x.astype(np.int64, copy=False)
    elif x.dtype != np.uint8:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"{where} has NaN or infinite values, first in row {finite.argmin()}. Fill or drop them.")
    if x.ndim == 2:
        return x
    if x.ndim == 3:
        return x[:, None]
    if x.shape[1] == x.shape[3]:
        raise InputError(f"{where} has shape {x.shape}, which hides which axis is the channels. Crop a column.")
    channels_first = x.shape[1] < x.shape[3]
    return x if channels_first else x.transpose(0, 3, 1, 2)


def concatenate_inputs(parts: list[Array]) -> Array:
    """Join arrays from `as_inputs` into one, of a type that `as_inputs` could have given."""
    x = np.ascontiguousarray(np.concatenate(parts))
    if x.dtype != np.float64:
        return x
    # Only some parts had large integers.
    return x.astype(np.int64 if np.array_equal(x, np.rint(x)) else np.float32)


def typical_peak(x: Array) -> float:
    """Return the largest magnitude of a typical row, which one outlier does not move."""
    first_rows = x[:1000]
    return float(np.median(np.abs(first_rows).reshape(len(first_rows), -1).max(axis=1)))


def _require_known_names(path: Path, arrays: Collection[str], suffixes: list[str], prefixes: list[str]) -> None:
    """Refuse a file that lacks an array, or has one that would be ignored."""
    needed = [*_REQUIRED, *(f"{prefix}_{suffix}" for suffix in suffixes for prefix in prefixes)]
    for name in needed:
        if name not in arrays:
            raise InputError(
                f"{path} has no array {name}. It holds {', '.join(arrays) or 'nothing'}; "
                f"save it with numpy.savez and the names {', '.join(dict.fromkeys(needed))}."
            )
    if unknown := [name for name in arrays if name not in _KNOWN]:
        raise InputError(
            f"{path} holds {', '.join(unknown)}, which flkit would not use. It reads {', '.join(_REQUIRED)}, x_val, "
            "y_val, class_names, and time_ and client_ arrays for each split. Rename the others, or leave them out."
        )


def _require_one_range(path: Path, suffixes: list[str], inputs: list[Array]) -> None:
    """Refuse splits on different scales. Dividing only one by 255 is a common slip, and gives a quietly wrong score."""
    peaks = [typical_peak(x) for x in inputs]
    for suffix, peak in zip(suffixes, peaks, strict=True):
        if max(peak, peaks[0]) > 100 * min(peak, peaks[0]) > 0:
            raise InputError(
                f"In {path}, typical rows reach {peaks[0]:g} in x_train and {peak:g} in x_{suffix}. Scale them alike."
            )


def _require_equal_rows(path: Path, arrays: dict[str, Array], prefixes: list[str], suffixes: list[str]) -> None:
    for prefix, suffix in product(prefixes, suffixes):
        name = f"{prefix}_{suffix}"
        rows = len(arrays[f"x_{suffix}"])
        found = len(np.atleast_1d(arrays[name]))
        if found != rows:
            raise InputError(f"In {path}, x_{suffix} has {rows} rows and {name} has {found}. They must match.")


def _site_assignment(clients: Array, path: Path) -> SiteAssignment:
    """Number the clients that the rows name, in natural order."""
    distinct, codes = np.unique(clients, return_inverse=True)
    if len(distinct) > MOST_CLIENTS:
        raise InputError(f"{path} names {len(distinct):,} clients, and the limit is {MOST_CLIENTS:,}. Merge some.")
    names = in_natural_order(map(str, distinct))
    numbers = {name: number for number, name in enumerate(names)}
    return SiteAssignment(names, np.array([numbers[str(client)] for client in distinct], np.int64)[codes])
