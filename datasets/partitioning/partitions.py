"""Partitioning rows among clients: first a table of counts, clients × classes, and then the rows that fill it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.options import expanded
from ..dataset import FEWEST_ROWS, SPLITS, Dataset
from ..spec import PartitionSpec
from . import schemes, table_one
from .draws import alpha_for, draw_counts

# The options whose final values depend on the data, and which `partition` fills in.
DATA_DEPENDENT_OPTIONS = ("partition", "alpha", "quantity_alpha", "shards", "clients")


@dataclass(frozen=True)
class ClientRows:
    """The outcome of partitioning.

    Attributes:
        spec: The options, with a value for each of `DATA_DEPENDENT_OPTIONS`.
        counts: The training rows, as clients × classes.
        rows: Each client's row numbers in each split.
    """

    spec: PartitionSpec
    counts: Array
    rows: list[dict[str, Rows]]


def partition(data: Dataset, spec: PartitionSpec) -> ClientRows:
    """Give each client its rows of each split, with the same share of each class in all three."""
    population_spec = spec.model_copy(update={"clients": spec.population}) if spec.population else spec
    population = _partition_population(data, population_spec)
    # Table I is a population too, of whom the first clients take part.
    only_some_take_part = spec.population or population.spec.partition == "paper-base"
    clients = spec.clients if only_some_take_part else len(population.rows)
    return ClientRows(
        population.spec.model_copy(update={"clients": clients}), population.counts[:clients], population.rows[:clients]
    )


def rows_of_run(data: Dataset, spec: PartitionSpec, *, pools_data: bool) -> ClientRows:
    """Partition the data among the clients, or pool their rows for the centralized baseline."""
    if pools_data and spec.uses_all_rows:
        return ClientRows(spec, data.class_counts("train")[None], [data.rows])
    partitioned = partition(data, spec)
    for split in SPLITS:
        if not any(len(rows[split]) for rows in partitioned.rows):
            raise InputError(f"The partition gives out so few rows that no client has any for {split}. Give out more.")
    if not pools_data:
        return partitioned
    # Pooling gives what the clients hold, and no more.
    pooled = {split: np.concatenate([rows[split] for rows in partitioned.rows]) for split in SPLITS}
    return ClientRows(partitioned.spec, partitioned.counts.sum(axis=0, keepdims=True), [pooled])


def _partition_population(data: Dataset, spec: PartitionSpec) -> ClientRows:
    is_default = spec.partition == "dirichlet" and "partition" not in spec.model_fields_set
    if spec.partition == "sites" or (data.sites and is_default):
        return _partition_by_site(data, spec)
    spec = _with_defaults(data, spec)
    rng = seeds.rng(spec.seed, "partition")
    train_totals = data.class_counts("train")
    if spec.partition == "paper-base":
        given = _table_one(data, spec)
    elif spec.counts:
        given = {"train": _user_counts(data, spec, spec.counts)}
    else:
        given = {"train": draw_counts(train_totals, spec, rng)}

    shares = _with_leftovers(given["train"], train_totals) / train_totals.clip(min=1)
    rows = {}
    for split in SPLITS:
        totals = data.class_counts(split)
        counts = _with_leftovers(given[split], totals) if split in given else schemes.apportion(totals, shares, rng)
        rows[split] = _assign_rows(data.rows[split], data.y, counts, rng)
    return ClientRows(spec, given["train"], _by_client(rows, len(given["train"])))


def _partition_by_site(data: Dataset, spec: PartitionSpec) -> ClientRows:
    """Make each site that the data names a client."""
    if not data.site_assignment:
        raise InputError(
            f"{data.name} names no sites. Pass --client-column, give --dataset one file per site, or add client_train "
            "and client_test to an .npz file."
        )
    sites = data.sites
    given = spec.model_fields_set
    asks_for_skew = "partition" not in given and ("alpha" in given or spec.target_hd)
    if asks_for_skew or ("clients" in given and spec.clients != len(sites)):
        raise InputError(
            f"The {len(sites)} sites in {data.name} are the clients. Pass --partition sites --clients {len(sites)} "
            "to keep them, or --partition dirichlet to pool the rows and partition them anew."
        )
    rows = {split: data.site_assignment.rows_by_site(data.rows[split]) for split in SPLITS}
    counts = np.array([np.bincount(data.y[own], minlength=len(data.classes)) for own in rows["train"]])
    too_small = counts.sum(axis=1) < FEWEST_ROWS
    if too_small.any():
        raise InputError(
            f'In {data.name}, the site "{sites[too_small.argmax()]}" has under {FEWEST_ROWS} labelled rows for '
            "training. Check its spelling, or merge it with another."
        )
    return ClientRows(spec.model_copy(update={"partition": "sites"}), counts, _by_client(rows, len(sites)))


def _by_client(rows: dict[str, list[Rows]], clients: int) -> list[dict[str, Rows]]:
    return [{split: rows[split][client] for split in SPLITS} for client in range(clients)]


def _with_defaults(data: Dataset, spec: PartitionSpec) -> PartitionSpec:
    """Fill in the options that the user left open and that this partition needs."""
    totals = data.class_counts("train")
    if not spec.counts and spec.clients * FEWEST_ROWS > totals.sum():
        raise InputError(
            f"{data.name} has {totals.sum()} training rows, too few for {spec.clients} clients. "
            f"Pass --clients {totals.sum() // FEWEST_ROWS} or fewer."
        )
    if spec.target_hd:
        return spec.model_copy(update={"alpha": alpha_for(spec.target_hd, totals, spec)})
    if spec.partition == "paper-base" and len(totals) != table_one.COUNTS.shape[1]:
        spec = spec.model_copy(update={"partition": "silos", "alpha": table_one.ALPHA})
    if spec.partition == "silos":
        return spec.model_copy(update={"quantity_alpha": spec.quantity_alpha or table_one.QUANTITY_ALPHA})
    if spec.partition == "shards":
        return spec.model_copy(update={"shards": spec.shards or 2})
    return spec


def _with_leftovers(counts: Array, totals: Array) -> Array:
    """Add one more row to `counts` for the rows that go to no client, if there are any."""
    return np.vstack([counts, totals - counts.sum(axis=0)]) if counts.sum() < totals.sum() else counts


def _table_one(data: Dataset, spec: PartitionSpec) -> dict[str, Array]:
    train, validation = table_one.scaled(data.class_counts("train"), data.class_counts("validation"))
    if spec.clients > len(train):
        raise InputError(f"Table I has {len(train)} clients, not {spec.clients}. Pass --partition silos for more.")
    if train.sum(axis=1).min() < FEWEST_ROWS:
        raise InputError(
            f"{data.name} has too few rows for the partition of Table I. Use more, or another --partition."
        )
    return {"train": train, "validation": validation}


def _user_counts(data: Dataset, spec: PartitionSpec, path: str) -> Array:
    from .counts import read_counts  # pandas takes a while to import.

    counts = read_counts(expanded(path), data)
    if "clients" in spec.model_fields_set and spec.clients != len(counts):
        raise InputError(
            f"{path} has {len(counts)} clients, not {spec.clients}. Leave out --clients, "
            f"or pass --population {len(counts)} to take its first ones."
        )
    return counts


def _assign_rows(rows: Rows, labels: Rows, counts: Array, rng: Generator) -> list[Rows]:
    """Divide `rows` at random, so that each client gets its count of each class."""
    shuffled = rng.permutation(rows)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    clients, classes = counts.shape
    client_of_row = np.repeat(np.tile(np.arange(clients), classes), counts.T.ravel())
    by_client = by_class[np.argsort(client_of_row, kind="stable")]
    return np.split(by_client, np.cumsum(counts.sum(axis=1))[:-1])
