"""The conventions for names of files and folders that all readers share."""

from collections.abc import Sequence
from pathlib import Path

from ..shared.errors import InputError
from .tables.words import in_natural_order

# The split that each word in the name of a file or folder stands for.
SPLIT_NAMES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation",
}  # fmt: skip


def is_hidden(name: str) -> bool:
    """Say whether a file or folder was left by an operating system or a tool, and is no data."""
    return name.startswith((".", "__MACOSX"))


def visible_entries(folder: Path) -> list[Path]:
    """List the files and folders in `folder` that are not hidden."""
    return [entry for entry in folder.iterdir() if not is_hidden(entry.name)]


def paths_by_site(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each site after the stem of its file, and put the sites in natural order."""
    # north/data.csv and south/data.csv are named after their folders.
    same_stem = len(paths) > 1 and len({path.stem for path in paths}) == 1
    named: dict[str, Path] = {}
    for path in paths:
        name = path.absolute().parent.name if same_stem else path.stem
        if name in named:
            raise InputError(f'{named[name]} and {path} would both be the site "{name}". Keep one, or rename it.')
        named[name] = path
    return {name: named[name] for name in in_natural_order(named)}
