# `make reference` writes this file from __init__.py and the specs, so change those instead.
from pathlib import Path
from typing import Any, Literal

from .exploration import Exploration
from .partition_result import Partition
from .spec import DataSpec, PartitionSpec

__all__ = ["DataSpec", "PartitionSpec", "explore", "load_exploration", "load_partition", "partition"]

def explore(
    dataset: str | Path | None = None,
    *,
    seed: int | None = 0,
    out: str | Path | None = None,
    report: bool | None = True,
    label: Any = None,
    positive: Any = None,
    time: Any = None,
    task: Literal["auto", "classification", "multilabel", "regression", "survival"] | None = "auto",
    client_column: Any = None,
    drop: Any = None,
    categorical: Any = None,
    header: bool | None = True,
    split: Literal["auto", "pooled", "official", "silos"] | None = "auto",
    scaling: Literal["auto", "none", "range", "standardize"] | None = "auto",
    image_size: int | None = None,
    sample: int | None = None,
    data_dir: str | Path | None = None,
) -> Exploration: ...
def partition(
    *,
    seed: int | None = 0,
    out: str | Path | None = None,
    report: bool | None = True,
    dataset: Any = "fashion-mnist",
    label: Any = None,
    positive: Any = None,
    time: Any = None,
    task: Literal["auto", "classification", "multilabel", "regression", "survival"] | None = "auto",
    client_column: Any = None,
    drop: Any = None,
    categorical: Any = None,
    header: bool | None = True,
    split: Literal["auto", "pooled", "official", "silos"] | None = "auto",
    scaling: Literal["auto", "none", "range", "standardize"] | None = "auto",
    image_size: int | None = None,
    sample: int | None = None,
    data_dir: str | Path | None = None,
    clients: int | None = 10,
    alpha: float | None = 0.5,
    target_hd: float | None = None,
    shards: int | None = None,
    counts: Any = None,
    quantity_alpha: float | None = None,
    partition: Literal["dirichlet", "capped", "iid", "quantity", "shards", "counts", "silos", "paper-base", "sites"]
    | None = None,
    population: int | None = None,
) -> Partition: ...
def load_exploration(folder: str | Path) -> Exploration: ...
def load_partition(folder: str | Path) -> Partition: ...
