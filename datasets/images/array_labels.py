"""Reading the labels of an .npz file, for whichever task they are for."""

from pathlib import Path

import numpy as np

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ..spec import TaskName
from ..task_labels import TaskLabels, classes_note, looks_like_counts


def read_array_labels(path: Path, arrays: dict[str, Array], suffixes: list[str], task: TaskName) -> TaskLabels:
    """Read the y_ arrays of the splits that `suffixes` name, and any time_ arrays."""
    parts = [arrays[f"y_{suffix}"] for suffix in suffixes]
    has_times = "time_train" in arrays
    is_chosen = task == "auto"
    if is_chosen:
        task = "survival" if has_times else _implied_task(parts)
    if has_times != (task == "survival"):
        raise InputError(
            f"{path} does not fit --task {task}. Survival, and no other task, takes follow-up times as time_train and "
            "time_test, with a 1 in y_train and y_test for each event."
        )
    where = f"the labels in {path}"
    if task == "survival":
        times = _numbers(path, arrays, "time", suffixes)
        return TaskLabels.of_survival(times, _numbers(path, arrays, "y", suffixes), f"the times in {path}", where)
    if task == "regression":
        return TaskLabels.of_regression(_numbers(path, arrays, "y", suffixes))
    if task == "multilabel":
        return _several_labels(path, parts, arrays.get("class_names"))

    labels = one_value_per_row(path, arrays, "y", suffixes)
    y, classes = _encode_labels(labels, arrays.get("class_names"), path)
    # Arrays number their classes as a rule, so only what looks like counts is worth a word.
    may_be_counts = is_chosen and labels.dtype.kind == "i" and "class_names" not in arrays and looks_like_counts(labels)
    note = classes_note(labels, f"The label in {path.name}") if may_be_counts else None
    return TaskLabels(y, classes, note=note)


def one_value_per_row(path: Path, arrays: dict[str, Array], prefix: str, suffixes: list[str]) -> Array:
    """Join the classes or the clients of all splits."""
    names = [f"{prefix}_{suffix}" for suffix in suffixes]
    return np.concatenate([_as_labels(arrays[name], f"{name} in {path}") for name in names])


def _implied_task(parts: list[Array]) -> TaskName:
    """Take fractions for regression, and rows of zeros and ones for several labels unless they are all one-hot."""
    if all(_is_label_matrix(part) for part in parts):
        return "classification" if all((part.sum(axis=1) == 1).all() for part in parts) else "multilabel"
    if any(part.dtype.kind not in "iuf" for part in parts):
        return "classification"
    training_labels = parts[0][np.isfinite(parts[0])]
    # A single fraction among whole numbers is a mistake in a class, which is refused later.
    return "regression" if np.count_nonzero(training_labels % 1) > 1 else "classification"


def _is_label_matrix(values: Array) -> bool:
    has_columns = values.ndim == 2 and values.shape[1] > 1
    return has_columns and values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all())


def _numbers(path: Path, arrays: dict[str, Array], prefix: str, suffixes: list[str]) -> Array:
    """Join arrays that hold one finite number for each row."""
    parts = []
    for suffix in suffixes:
        values = arrays[f"{prefix}_{suffix}"]
        where = f"{prefix}_{suffix} in {path}"
        if values.dtype.kind not in "biuf" or values.shape[1:] not in ((), (1,)):
            raise InputError(f"{where} is {values.dtype} of shape {values.shape}. It must hold one number per row.")
        numbers = values.ravel().astype(np.float64)
        if not np.isfinite(numbers).all():
            row = np.isfinite(numbers).argmin()
            raise InputError(f"{where} has {numbers[row]} in row {row}. Fill it in, or drop the row.")
        parts.append(numbers)
    return np.concatenate(parts)


def _several_labels(path: Path, parts: list[Array], names: Array | None) -> TaskLabels:
    if not all(_is_label_matrix(part) and part.shape[1] == parts[0].shape[1] for part in parts):
        raise InputError(
            f"The labels in {path} have the shapes {', '.join(str(part.shape) for part in parts)}. For multilabel, "
            "give every split the same two or more columns, with a 0 or 1 for each row and label."
        )
    n_labels = parts[0].shape[1]
    names = np.arange(n_labels) if names is None else _as_labels(names, f"class_names in {path}")
    if not len(names) == len(set(names)) == n_labels:
        raise InputError(f"{path} has {len(set(names))} class_names for {n_labels} labels. Give each label one.")
    return TaskLabels.of_multilabel(np.concatenate(parts), tuple(map(str, names)))


def _as_labels(values: Array, where: str) -> Array:
    """Turn a column, or one-hot rows, into a vector of integers or of trimmed text."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.ndim != 1 or values.dtype.kind not in "biufSU":
        raise InputError(
            f"{where} is {values.dtype} of shape {values.shape}. It must hold one value per row, or a 0 or 1 "
            "for each row and label."
        )
    if values.dtype.kind == "S":
        values = np.strings.decode(values, errors="replace")
    if values.dtype.kind == "U":
        return np.strings.strip(values)
    whole = np.isfinite(values) & (values == np.round(values.astype(float)))
    if not whole.all():
        row = whole.argmin()
        raise InputError(f"{where} has {values[row]} in row {row}. Its values must be whole numbers or text.")
    return values.astype(np.int64)


def _encode_labels(labels: Array, names: Array | None, path: Path) -> tuple[Rows, tuple[str, ...]]:
    """Return each row's class as an index, and the names of the classes."""
    classes, codes = np.unique(labels, return_inverse=True)
    if names is not None:
        names = _as_labels(names, f"class_names in {path}")
        if labels.dtype.kind != "i":
            if not np.isin(classes, names).all():
                raise InputError(f"The labels in {path} are text, and class_names lists other words. Leave it out.")
        elif len(names) == len(classes):
            classes = names
        elif classes[0] >= 0 and classes[-1] < len(names):
            classes = names[classes]
        else:
            raise InputError(f"{path} has {len(names)} class_names for {len(classes)} labels. Give each label one.")
    return codes.astype(np.int64), tuple(map(str, classes))
