"""Ways to share out each class's `totals`. Each gives a table of counts, clients × classes."""

import numpy as np
from numpy.random import Generator

from ...shared.arrays import Array

_FAINT = 1e-12
_MOST_FITS = 500


def iid(totals: Array, clients: int) -> Array:
    """Like cards, class after class, so that sizes and class counts each differ by one at most."""
    dealt_after = (np.cumsum(totals) + np.arange(clients)[::-1, None]) // clients
    return np.asarray(np.diff(dealt_after, prepend=0))


def dirichlet(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """Each class is shared out by its own draw from Dir(alpha)."""
    return apportion(totals, rng.dirichlet(np.full(clients, alpha), len(totals)).T, rng)


def capped(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """NIID-Bench's: class after class, among the clients that do not yet hold an even share of all rows."""
    counts = np.zeros((clients, len(totals)), np.int64)
    sizes = np.zeros(clients, np.int64)
    for label in np.flatnonzero(totals):
        takers = np.flatnonzero(sizes < totals.sum() / clients)
        counts[takers, label] = dirichlet(totals[[label]], len(takers), alpha, rng)[:, 0]
        sizes += counts[:, label]
    return counts


def quantity(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """One draw from Dir(alpha) serves every class, so that sizes differ and labels do not."""
    return apportion(totals, rng.dirichlet(np.full(clients, alpha))[:, None], rng)


def silos(totals: Array, clients: int, alpha: float, quantity_alpha: float, rng: Generator) -> Array:
    """Sizes from Dir(quantity_alpha), the largest given to client 0, and within each size labels from Dir(alpha).

    The labels that are drawn need not be those that exist, so the table is scaled to fit both margins in turn.
    """
    sizes = rng.dirichlet(np.full(clients, quantity_alpha)).clip(min=_FAINT) * totals.sum()
    sizes[[0, sizes.argmax()]] = sizes[[sizes.argmax(), 0]]
    shares = rng.dirichlet(np.full(len(totals), alpha), clients).clip(min=_FAINT)
    for _ in range(_MOST_FITS):
        fit = sizes / (shares @ totals)
        shares *= fit[:, None]
        shares /= shares.sum(axis=0)
        if np.abs(shares @ totals - sizes).max() < 0.5:
            break
    return apportion(totals, shares, rng)


def shards(totals: Array, clients: int, each: int, rng: Generator) -> Array:
    """McMahan et al.'s: rows sorted by label are cut into equal shards, and a client draws `each` of them."""
    cuts = np.arange(clients * each + 1) * totals.sum() // (clients * each)
    owners = np.repeat(rng.permutation(clients * each) // each, np.diff(cuts))
    labels = np.repeat(np.arange(len(totals)), totals)
    return np.bincount(owners * len(totals) + labels, minlength=clients * len(totals)).reshape(clients, -1)


def apportion(totals: Array, shares: Array, rng: Generator) -> Array:
    """Whole counts that sum to each class's total. The random offset keeps rounding from favouring any client."""
    edges = np.floor(np.cumsum(shares, axis=0) * totals + rng.random(len(totals))).astype(np.int64)
    edges[-1] = totals
    return np.asarray(np.diff(np.minimum(edges, totals), axis=0, prepend=0))
