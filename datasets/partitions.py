"""Dealing rows to clients. A partition is a table of counts, clients × classes."""

import numpy as np
from numpy.random import Generator

from ..shared import seeds
from ..shared.arrays import Array, Rows
from ..shared.errors import InputError
from .dataset import SPLITS, Dataset

FEWEST_ROWS = 2  # BatchNorm cannot train on one.
_DRAWS = 200


def partition(data: Dataset, *, clients: int, alpha: float | None, seed: int) -> list[dict[str, Rows]]:
    """Each client's rows of each split, all with its share of each class. No `alpha` means IID."""
    totals = _class_counts(data, "train")
    if clients * FEWEST_ROWS > totals.sum():
        raise InputError(
            f"{data.name} has {totals.sum()} training rows, too few for {clients} clients. "
            f"Pass --clients {totals.sum() // FEWEST_ROWS} or fewer."
        )
    rng = seeds.rng(seed, "partition")
    train = iid_counts(totals, clients) if alpha is None else dirichlet_counts(totals, clients, alpha, rng)
    dealt = {}
    for split in SPLITS:
        counts = train if split == "train" else apportion(_class_counts(data, split), train / totals.clip(min=1), rng)
        dealt[split] = deal(data.rows[split], data.y, counts, rng)
    return [{split: dealt[split][client] for split in SPLITS} for client in range(clients)]


def iid_counts(totals: Array, clients: int) -> Array:
    """Like cards, class after class, so that sizes and class counts each differ by one at most."""
    dealt_after = (np.cumsum(totals) + np.arange(clients)[::-1, None]) // clients
    return np.asarray(np.diff(dealt_after, prepend=0))


def dirichlet_counts(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """Each class is shared out by its own draw from Dir(alpha), again if that leaves a client without enough."""
    for _ in range(_DRAWS):
        counts = apportion(totals, rng.dirichlet(np.full(clients, alpha), len(totals)).T, rng)
        if counts.sum(axis=1).min() >= FEWEST_ROWS:
            return counts
    raise InputError(
        f"At alpha {alpha:g}, each of {_DRAWS} draws left one of the {clients} clients with under {FEWEST_ROWS} rows. "
        "Raise --alpha or lower --clients."
    )


def apportion(totals: Array, shares: Array, rng: Generator) -> Array:
    """Whole counts that sum to each class's total. The random offset keeps rounding from favouring any client."""
    edges = np.floor(np.cumsum(shares, axis=0) * totals + rng.random(len(totals))).astype(np.int64)
    edges[-1] = totals
    return np.asarray(np.diff(np.minimum(edges, totals), axis=0, prepend=0))


def deal(rows: Rows, labels: Rows, counts: Array, rng: Generator) -> list[Rows]:
    """Hand out `rows` at random, so that each client gets its count of each class."""
    rows = rng.permutation(rows)
    by_class = rows[np.argsort(labels[rows], kind="stable")]
    clients, classes = counts.shape
    owners = np.repeat(np.tile(np.arange(clients), classes), counts.T.ravel())
    return np.split(by_class[np.argsort(owners, kind="stable")], np.cumsum(counts.sum(axis=1))[:-1])


def _class_counts(data: Dataset, split: str) -> Array:
    return np.bincount(data.y[data.rows[split]], minlength=len(data.classes))
