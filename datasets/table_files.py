"""Which of a user's files are tables, and whether they are sites or splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..shared.errors import InputError
from ..shared.options import expanded
from .layout import SPLIT_NAMES, paths_by_site, visible_entries
from .tables.io.formats import PLAIN_TEXT, TABLE_READERS

_NOTE = re.compile(r"read.?me|\bnotes?\b|licen[cs]e|codebook|dictionary|description|\bsources?\b", re.IGNORECASE)


def holds_tables(path: Path) -> bool:
    """Say whether `path` is a table, or a folder with nothing but tables in it."""
    entries = visible_entries(path) if path.is_dir() else []
    return path.exists() and all(entry.suffix.lower() in TABLE_READERS for entry in entries or [path])


def table_files(dataset: str | Sequence[str]) -> dict[str, Path]:
    """Find the tables that `--dataset` names, keyed by site in natural order."""
    names = [dataset] if isinstance(dataset, str) else dataset
    paths = [expanded(name) for name in names]
    if len(paths) == 1 and paths[0].is_dir():
        folder = paths[0]
        paths = [path for path in visible_entries(folder) if _is_table(path)]
        if not paths:
            raise InputError(f"{folder} holds no tables. For a folder of images, leave out --label.")
    return paths_by_site(paths)


def splits_of_files(files: dict[str, Path]) -> list[str] | None:
    """Return each file's split if the files are named like train.csv and test.csv, and None if they are sites."""
    splits = []
    for name in files:
        words = [word for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
        if words:
            splits.append(SPLIT_NAMES[words[-1]])
    # With nothing to train or test on, the "Val" of "Val d Hebron" is part of a site's name.
    named_like_splits = "train" in splits or "test" in splits or any(name.lower() in SPLIT_NAMES for name in files)
    if len(files) == 1 or not named_like_splits:
        return None
    if len(set(splits)) < len(files) or "train" not in splits:
        raise InputError(
            f"The tables {', '.join(list(files)[:6])} are named partly like splits and partly like sites. Give one "
            "file per site, or a train and a test file with the site in a column."
        )
    if "test" in splits:
        return splits
    return ["test" if split == "validation" else split for split in splits]


def _is_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_excel_lock = path.name.startswith("~$")
    is_note = suffix in PLAIN_TEXT and _NOTE.search(path.stem)
    return suffix in TABLE_READERS and not is_excel_lock and not is_note
