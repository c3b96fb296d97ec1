"""What `--dataset` names: a built-in set, an .npz file, a folder of class folders, or tables."""

from pathlib import Path

from ..shared.errors import InputError, suggest
from ..shared.options import expanded
from .dataset import Dataset, Source
from .images.builtin import BUILT_IN, load_built_in
from .images.folders import read_folder
from .images.npz import read_npz
from .layout import PLAIN, TABLES, hidden
from .spec import DataSpec
from .splits import for_silos, split_source, thinned


def load_chosen(spec: DataSpec) -> Dataset:
    if spec.label:
        from .sites.tables import load_tables  # pandas takes a while to import.

        return load_tables(spec)
    assert isinstance(spec.dataset, str)
    data = load(spec.dataset, split=spec.split, data_dir=spec.data_dir, image_size=spec.image_size)
    return thinned(data, spec.sample) if spec.sample else data


def load(dataset: str, *, split: str = "auto", data_dir: Path | None = None, image_size: int | None = None) -> Dataset:
    """Under `split="auto"` a built-in set is pooled, and a user's own test split is kept."""
    if split == "silos":
        kept = "official" if dataset in BUILT_IN and dataset != "digits" else "auto"
        return for_silos(load(dataset, split=kept, data_dir=data_dir, image_size=image_size))
    if dataset in BUILT_IN and not image_size:
        return load_built_in(dataset, split="official" if split == "official" else "pooled", data_dir=data_dir)
    return split_source(expanded(dataset).resolve().name, read_source(dataset, image_size), split)


def read_source(dataset: str, image_size: int | None) -> Source:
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
        return read_folder(path, image_size) if path.is_dir() else read_npz(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def holds_tables(path: Path) -> bool:
    return path.exists() and all(entry.suffix.lower() in TABLES + PLAIN for entry in _visible(path))


def _visible(path: Path) -> list[Path]:
    return (path.is_dir() and [entry for entry in path.iterdir() if not hidden(entry.name)]) or [path]
