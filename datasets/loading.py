"""Loading what `--dataset` names: a built-in set, arrays or images, or tables, from one source or one per site."""

from pathlib import Path

from ..shared.options import expanded
from .dataset import Dataset
from .earlier_runs import EarlierData, earlier_data
from .images.builtin import BUILT_IN, load_built_in
from .images.formats import array_files_by_site, read_arrays, require_classes
from .spec import DataSpec, TaskName
from .splits import for_silos, split_dataset, subsampled
from .table_files import holds_tables

__all__ = ["holds_tables", "load", "load_chosen"]


def load_chosen(spec: DataSpec) -> Dataset:
    """Load and split the data that a spec chooses, as the folder `spec.out` knows it if that was begun earlier."""
    data = _load_anew(spec).with_fitted_task()
    earlier = earlier_data(spec.out)
    if found := _first_match(earlier, data):
        return found
    if not earlier or not data.table:
        return data
    from .sites.tables import load_tables

    has_other_positive = spec.positive is None and len(data.classes) == 2 and earlier[0].positive == data.classes[0]
    if has_other_positive:
        spec = spec.model_copy(update={"positive": data.classes[0]})
    if has_other_positive or data.sites:
        return _first_match(earlier, load_tables(spec, jointly=True)) or data
    return data


def load(
    dataset: str,
    *,
    split: str = "auto",
    data_dir: Path | None = None,
    image_size: int | None = None,
    task: TaskName = "auto",
) -> Dataset:
    """Load a built-in set, or one file or folder of arrays or images.

    Under `split="auto"` a built-in set is pooled, and a user's own test split is kept.
    """
    if split == "silos":
        has_test_split = dataset in BUILT_IN and dataset != "digits"
        mode = "official" if has_test_split else "auto"
        return for_silos(load(dataset, split=mode, data_dir=data_dir, image_size=image_size, task=task))
    if dataset in BUILT_IN and not image_size:
        require_classes(dataset, task)
        return load_built_in(dataset, split="official" if split == "official" else "pooled", data_dir=data_dir)
    return split_dataset(expanded(dataset).resolve().name, read_arrays(dataset, image_size, task), split)


def _load_anew(spec: DataSpec) -> Dataset:
    # The modules for sites import pandas, which takes a while, so other data does without them.
    if spec.label:
        from .sites.tables import load_tables

        return load_tables(spec)
    if files := array_files_by_site(spec.dataset):
        from .sites.arrays import load_array_sites

        data = load_array_sites(files, spec)
    else:
        data = load(
            str(spec.dataset), split=spec.split, data_dir=spec.data_dir, image_size=spec.image_size, task=spec.task
        )
    return subsampled(data, spec.sample)


def _first_match(earlier: list[EarlierData], data: Dataset) -> Dataset | None:
    for stored in earlier:
        if found := stored.matching(data):
            return found
    return None
