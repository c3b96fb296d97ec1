"""Dealing rows to clients. A partition is a table of counts, clients × classes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..shared import seeds
from ..shared.arrays import Array, Rows
from ..shared.errors import InputError
from ..shared.options import expanded
from . import schemes, table_one
from .dataset import FEWEST_ROWS, SPLITS, Dataset
from .skew import hellinger
from .spec import PartitionSpec

SETTLED = ("partition", "alpha", "quantity_alpha", "shards", "clients")
_DRAWN = {"dirichlet": schemes.dirichlet, "capped": schemes.capped, "quantity": schemes.quantity}
_MOST_DRAWS, _MOST_DRAWN_SHARES = 200, 4_000_000
_HD_AIM, _HD_TOLERANCE = 0.002, 0.01


@dataclass(frozen=True)
class Dealt:
    """`spec` has a value for each of `SETTLED` that was left open."""

    spec: PartitionSpec
    counts: Array
    rows: list[dict[str, Rows]]


def partition(data: Dataset, spec: PartitionSpec) -> Dealt:
    """Each client's rows of each split, all with its share of each class."""
    if spec.population:
        everyone = partition(data, spec.model_copy(update={"clients": spec.population, "population": None}))
        settled = everyone.spec.model_copy(update={"clients": spec.clients, "population": spec.population})
        return Dealt(settled, everyone.counts[: spec.clients], everyone.rows[: spec.clients])
    chosen = "partition" in spec.model_fields_set
    if spec.partition == "sites" or (data.sites and spec.partition == "dirichlet" and not chosen):
        return _by_site(data, spec)
    totals = data.class_counts("train")
    spec, rng = _settled(data, spec), seeds.rng(spec.seed, "partition")
    if spec.partition == "paper-base":
        tables = _table_one(data, spec)
    else:
        tables = {"train": _given_counts(data, spec, spec.counts) if spec.counts else _counts(totals, spec, rng)}
    counts, dealt = tables["train"], {}
    shares = _with_rest(counts, totals) / totals.clip(min=1)
    for split in SPLITS:
        held = data.class_counts(split)
        table = _with_rest(tables[split], held) if split in tables else schemes.apportion(held, shares, rng)
        dealt[split] = _deal(data.rows[split], data.y, table, rng)
    rows = [{split: dealt[split][client] for split in SPLITS} for client in range(len(counts))]
    if spec.partition == "paper-base":
        counts, rows = counts[: spec.clients], rows[: spec.clients]
    return Dealt(spec.model_copy(update={"clients": len(counts)}), counts, rows)


def _by_site(data: Dataset, spec: PartitionSpec) -> Dealt:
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
    rows = [{split: dealt[split][client] for split in SPLITS} for client in range(len(sites))]
    return Dealt(spec.model_copy(update={"partition": "sites", "clients": len(sites)}), counts, rows)


def _settled(data: Dataset, spec: PartitionSpec) -> PartitionSpec:
    totals = data.class_counts("train")
    if not spec.counts and spec.clients * FEWEST_ROWS > totals.sum():
        raise InputError(
            f"{data.name} has {totals.sum()} training rows, too few for {spec.clients} clients. "
            f"Pass --clients {totals.sum() // FEWEST_ROWS} or fewer."
        )
    if spec.target_hd:
        return spec.model_copy(update={"alpha": _alpha_for(spec.target_hd, totals, spec)})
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


def _counts(totals: Array, spec: PartitionSpec, rng: Generator) -> Array:
    if spec.partition == "iid":
        return schemes.iid(totals, spec.clients)
    if each := spec.shards:
        if spec.clients * each > totals.sum():
            raise InputError(
                f"{totals.sum()} rows make no {spec.clients} × {each} shards. Lower --shards or --clients."
            )
        return schemes.shards(totals, spec.clients, each, rng)
    draws = min(_MOST_DRAWS, math.ceil(_MOST_DRAWN_SHARES / (spec.clients * len(totals))))
    flags = "--alpha and --quantity-alpha," if spec.quantity_alpha else "--alpha"
    for _ in range(draws):
        if spec.quantity_alpha:
            counts = schemes.silos(totals, spec.clients, spec.alpha, spec.quantity_alpha, rng)
        else:
            counts = _DRAWN[spec.partition](totals, spec.clients, spec.alpha, rng)
        if counts.sum(axis=1).min() >= FEWEST_ROWS:
            return counts
    raise InputError(
        f"At alpha {spec.alpha:g}, each of {draws} draws left one of the {spec.clients} clients with under "
        f"{FEWEST_ROWS} rows. Raise {flags} or lower --clients; --partition shards gives many clients few classes."
    )


def _given_counts(data: Dataset, spec: PartitionSpec, path: str) -> Array:
    from .counts import read_counts  # pandas takes a while to import.

    counts = read_counts(expanded(path), data)
    if "clients" in spec.model_fields_set and spec.clients != len(counts):
        raise InputError(
            f"{path} has {len(counts)} clients, not {spec.clients}. Leave out --clients, "
            f"or pass --population {len(counts)} to take its first ones."
        )
    return counts


def _alpha_for(target: float, totals: Array, spec: PartitionSpec) -> float:
    """An alpha whose own draw under this seed has the distance, so that `--alpha` gives the same partition."""
    found: dict[float, float] = {}

    def distance(log_alpha: float) -> float:
        alpha = float(f"{10**log_alpha:.4g}")
        try:
            counts = _counts(totals, spec.model_copy(update={"alpha": alpha}), seeds.rng(spec.seed, "partition"))
        except InputError:
            return math.inf
        return found.setdefault(alpha, hellinger(counts))

    low, high = -3.0, 7.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if distance(middle) > target else (low, middle)
    # A draw's distance jumps about as alpha moves, so bisection only finds the neighbourhood.
    for step in range(1, 41):
        if not found or min(abs(hd - target) for hd in found.values()) <= _HD_AIM:
            break
        distance(high + (-1) ** step * step / 80)
    if not found:
        raise InputError(f"No alpha gives each of {spec.clients} clients {FEWEST_ROWS} rows. Lower --clients.")
    alpha = min(found, key=lambda alpha: abs(found[alpha] - target))
    if abs(found[alpha] - target) > _HD_TOLERANCE:
        raise InputError(
            f"No alpha gives {spec.clients} clients a Hellinger distance of {target:g}. The nearest is "
            f"{found[alpha]:.3f}, at alpha {alpha:g}. Aim at that, or change --clients or --seed."
        )
    return alpha


def _deal(rows: Rows, labels: Rows, counts: Array, rng: Generator) -> list[Rows]:
    """Hand out `rows` at random, so that each client gets its count of each class."""
    rows = rng.permutation(rows)
    by_class = rows[np.argsort(labels[rows], kind="stable")]
    clients, classes = counts.shape
    owners = np.repeat(np.tile(np.arange(clients), classes), counts.T.ravel())
    return np.split(by_class[np.argsort(owners, kind="stable")], np.cumsum(counts.sum(axis=1))[:-1])
