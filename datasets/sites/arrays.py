"""Simulating a federation whose sites each have an .npz file or a folder of images."""

from pathlib import Path

import numpy as np

from ...shared.errors import InputError
from ...shared.options import expanded
from ..dataset import SPLITS, Dataset, NumericLabels, SiteAssignment
from ..images.npz import concatenate_inputs
from ..layout import SPLIT_NAMES
from ..spec import DataSpec
from ..splits import for_silos
from .agreement import agree
from .site_data import SiteData


def load_array_sites(files: dict[str, Path], spec: DataSpec) -> Dataset:
    """Read each site's data as `join` would, check it as `serve` would, and put it all in one data set."""
    if splits := [path for site, path in files.items() if site.lower() in SPLIT_NAMES]:
        raise InputError(
            f"{splits[0]} is named like a split, and would be a site. Save all splits in one .npz file or one folder."
        )
    sites = {site: SiteData.load(spec.model_copy(update={"dataset": str(path)})) for site, path in files.items()}
    descriptions = {site: own.describe() for site, own in sites.items()}
    record, _ = agree(descriptions, [], "if the classes do differ, save one .npz file with client_train")

    parts = [own.data for own in sites.values()]
    sizes = [len(part.y) for part in parts]
    starts = np.cumsum(sizes) - sizes
    labels = np.concatenate([part.labels for part in parts])
    data = Dataset(
        name=expanded(spec.dataset).resolve().name if isinstance(spec.dataset, str) else f"{len(files)} sites",
        x=concatenate_inputs([part.x for part in parts]),
        y=np.concatenate([own.labels_among(record["classes"]) for own in sites.values()]),
        classes=tuple(record["classes"]),
        rows={
            split: np.concatenate([start + part.rows[split] for start, part in zip(starts, parts, strict=True)])
            for split in SPLITS
        },
        pooled=all(part.pooled for part in parts),
        pixels=all(part.pixels for part in parts),
        site_assignment=SiteAssignment(list(sites), np.repeat(np.arange(len(sites)), sizes)),
        numeric=NumericLabels(parts[0].task, labels) if parts[0].numeric else None,
        task_note=record.get("task_note"),
    )
    return for_silos(data) if spec.split == "silos" else data
