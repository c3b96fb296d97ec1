"""Dealing rows to clients. A partition is a table of counts, clients × classes."""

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

SETTLED = ("partition", "alpha", "quantity_alpha", "shards", "clients")


@dataclass(frozen=True)
class ClientRows:
    """`spec` has a value for each of `SETTLED` that was left open."""

    spec: PartitionSpec
    counts: Array
    rows: list[dict[str, Rows]]


def partition(data: Dataset, spec: PartitionSpec) -> ClientRows:
    """Each client's rows of each split, all with its share of each class."""
    everyone = _to_everyone(data, spec.model_copy(update={"clients": spec.population}) if spec.population else spec)
    # Table I is a population too, of whom the first take part.
    clients = spec.clients if spec.population or everyone.spec.partition == "paper-base" else len(everyone.rows)
    return ClientRows(
        everyone.spec.model_copy(update={"clients": clients}), everyone.counts[:clients], everyone.rows[:clients]
    )


def _to_everyone(data: Dataset, spec: PartitionSpec) -> ClientRows:
    chosen = "partition" in spec.model_fields_set
    if spec.partition == "sites" or (data.sites and spec.partition == "dirichlet" and not chosen):
        return _by_site(data, spec)
    totals = data.class_counts("train")
    spec, rng = _settled(data, spec), seeds.rng(spec.seed, "partition")
    if spec.partition == "paper-base":
        tables = _table_one(data, spec)
    else:
        tables = {"train": _given_counts(data, spec, spec.counts) if spec.counts else draw_counts(totals, spec, rng)}
    counts = tables["train"]
    dealt = {}
    shares = _with_rest(counts, totals) / totals.clip(min=1)
    for split in SPLITS:
        held = data.class_counts(split)
        table = _with_rest(tables[split], held) if split in tables else schemes.apportion(held, shares, rng)
        dealt[split] = _deal(data.rows[split], data.y, table, rng)
    return ClientRows(spec, counts, _by_client(dealt, len(counts)))


def _by_client(dealt: dict[str, list[Rows]], clients: int) -> list[dict[str, Rows]]:
    return [{split: dealt[split][client] for split in SPLITS} for client in range(clients)]


def _by_site(data: Dataset, spec: PartitionSpec) -> ClientRows:
    if not data.table or not (sites := data.sites):
        raise InputError(f"{data.name} names no sites. Pass --client-column, or give --dataset a table a site.")
    given = spec.model_fields_set
    skewed = "partition" not in given and ("alpha" in given or spec.target_hd)
    if skewed or ("clients" in given and spec.clients != len(sites)):
        raise InputError(
            f"The {len(sites)} sites in {data.name} are the clients. Pass --partition sites --clients {len(sites)} "
            "to keep them, or --partition dirichlet to pool the rows and deal them anew."
        )
    dealt = {}
    for split, held in data.rows.items():
        site = data.table.site[held]
        ends = np.cumsum(np.bincount(site, minlength=len(sites)))
        dealt[split] = np.split(held[np.argsort(site, kind="stable")], ends[:-1])
    counts = np.array([np.bincount(data.y[rows], minlength=len(data.classes)) for rows in dealt["train"]])
    for small in np.flatnonzero(counts.sum(axis=1) < FEWEST_ROWS):
        raise InputError(
            f'In {data.name}, the site "{sites[small]}" has under {FEWEST_ROWS} labelled rows for training. '
            "Check its spelling, or merge it with another."
        )
    return ClientRows(spec.model_copy(update={"partition": "sites"}), counts, _by_client(dealt, len(sites)))


def _settled(data: Dataset, spec: PartitionSpec) -> PartitionSpec:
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
    return spec.model_copy(update={"shards": spec.shards or 2}) if spec.partition == "shards" else spec


def _with_rest(counts: Array, totals: Array) -> Array:
    """What a table leaves over goes to one more holder, who is no client."""
    return np.vstack([counts, totals - counts.sum(axis=0)]) if counts.sum() < totals.sum() else counts


def _table_one(data: Dataset, spec: PartitionSpec) -> dict[str, Array]:
    train, validation = table_one.scaled(data.class_counts("train"), data.class_counts("validation"))
    if spec.clients > len(train):
        raise InputError(f"Table I has {len(train)} clients, not {spec.clients}. Pass --partition silos for more.")
    if train.sum(axis=1).min() < FEWEST_ROWS:
        raise InputError(f"{data.name} has too few rows to be dealt as in Table I. Use more, or another --partition.")
    return {"train": train, "validation": validation}


def _given_counts(data: Dataset, spec: PartitionSpec, path: str) -> Array:
    from .counts import read_counts  # pandas takes a while to import.

    counts = read_counts(expanded(path), data)
    if "clients" in spec.model_fields_set and spec.clients != len(counts):
        raise InputError(
            f"{path} has {len(counts)} clients, not {spec.clients}. Leave out --clients, "
            f"or pass --population {len(counts)} to take its first ones."
        )
    return counts


def _deal(rows: Rows, labels: Rows, counts: Array, rng: Generator) -> list[Rows]:
    """Hand out `rows` at random, so that each client gets its count of each class."""
    rows = rng.permutation(rows)
    by_class = rows[np.argsort(labels[rows], kind="stable")]
    clients, classes = counts.shape
    owners = np.repeat(np.tile(np.arange(clients), classes), counts.T.ravel())
    return np.split(by_class[np.argsort(owners, kind="stable")], np.cumsum(counts.sum(axis=1))[:-1])
