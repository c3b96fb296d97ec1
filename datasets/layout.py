"""What the names of a user's files say: which are tables, and which are sites or splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..shared.errors import InputError
from ..shared.options import expanded
from .tables.words import in_natural_order

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", *WORKBOOKS, *PARQUET)
PLAIN = (".txt", ".data")  # A plain file may be only a note.
_NOTE = re.compile(r"read.?me|\bnotes?\b|licen[cs]e|codebook|dictionary|description|\bsources?\b", re.IGNORECASE)
SPLIT_NAMES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation",
}  # fmt: skip


def hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def table_files(dataset: str | Sequence[str]) -> dict[str, Path]:
    """By stem, in natural order."""
    paths = [expanded(name) for name in ([dataset] if isinstance(dataset, str) else dataset)]
    if len(paths) == 1 and paths[0].is_dir():
        files = [path for path in paths[0].iterdir() if not hidden(path.name) and not path.name.startswith("~$")]
        found = [path for path in files if path.suffix.lower() in TABLES]
        found += [path for path in files if path.suffix.lower() in PLAIN and not _NOTE.search(path.stem)]
        if not found:
            raise InputError(f"{paths[0]} holds no tables. For a folder of images, leave out --label.")
        paths = found
    # north/data.csv and south/data.csv go by their folders.
    alike = len(paths) > 1 and len({path.stem for path in paths}) == 1
    named: dict[str, Path] = {}
    for path in paths:
        name = path.absolute().parent.name if alike else path.stem
        if name in named:
            raise InputError(f'{named[name]} and {path} would both be the site "{name}". Keep one, or rename it.')
        named[name] = path
    return {name: named[name] for name in in_natural_order(named)}


def own_splits(files: dict[str, Path]) -> list[str] | None:
    """Each file's split, where the files are a train.csv and a test.csv and not sites."""
    words = ([SPLIT_NAMES[w] for w in re.findall("[a-z]+", name.lower()) if w in SPLIT_NAMES] for name in files)
    splits = [found[-1] for found in words if found]
    # With nothing to train or test on, the "Val" of "Val d Hebron" is part of a name.
    if len(files) == 1 or not ({"train", "test"} & set(splits) or SPLIT_NAMES.keys() & set(map(str.lower, files))):
        return None
    if len(set(splits)) < len(files) or "train" not in splits:
        raise InputError(
            f"The tables {', '.join(list(files)[:6])} are named partly like splits and partly like sites. Give a file "
            "a site, or a train and a test file with the site in a column."
        )
    return splits if "test" in splits else ["test" if split == "validation" else split for split in splits]
