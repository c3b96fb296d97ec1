"""The file formats of arrays and images. To add one, write a reader and list it in `ARRAY_READERS`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ...shared.errors import InputError, suggest
from ...shared.options import expanded
from ..dataset import RawData
from ..layout import paths_by_site, visible_entries
from ..spec import TaskName
from ..table_files import holds_tables
from .builtin import BUILT_IN
from .folders import read_folder
from .npz import read_npz

# The reader of each file extension. A reader should pass its inputs through `npz.as_inputs`, which checks them.
ARRAY_READERS: dict[str, Callable[[Path, TaskName], RawData]] = {
    ".npz": read_npz,
}


def read_arrays(dataset: str, image_size: int | None, task: TaskName = "auto") -> RawData:
    """Read a user's file of arrays or folder of images."""
    path = expanded(dataset)
    if image_size and (dataset in BUILT_IN or not path.is_dir()):
        raise InputError(f"--image-size resizes a folder of images, and {dataset} is not one. Leave it out.")
    if dataset in BUILT_IN:
        raise InputError(f"{dataset} is a built-in set, and a site brings a file or folder of its own. Pass that.")
    if not path.exists():
        raise InputError(f'"{dataset}" is not a file, a folder or a built-in data set. {suggest(dataset, BUILT_IN)}')
    try:
        if holds_tables(path):
            raise InputError(f"Say which column of {dataset} to predict, with --label COLUMN.")
        if path.is_dir():
            require_classes(dataset, task)
            return read_folder(path, image_size)
        return ARRAY_READERS.get(path.suffix.lower(), read_npz)(path, task)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def require_classes(dataset: str, task: TaskName) -> None:
    """Refuse another task for a source whose labels can only be classes."""
    if task not in ("auto", "classification"):
        raise InputError(f"The labels of {dataset} are classes. For --task {task}, give a table or an .npz file.")


def array_files_by_site(dataset: str | Sequence[str]) -> dict[str, Path]:
    """Return each site's file or folder, if `--dataset` is repeated or is a folder of array files. Else return none."""
    if not isinstance(dataset, str):
        return paths_by_site([expanded(name) for name in dataset])
    folder = expanded(dataset)
    if dataset in BUILT_IN or not folder.is_dir():
        return {}
    try:
        entries = visible_entries(folder)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    if any(entry.is_dir() for entry in entries):
        return {}
    return paths_by_site([entry for entry in entries if entry.suffix.lower() in ARRAY_READERS])
