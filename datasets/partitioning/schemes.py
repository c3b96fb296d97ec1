"""The partition schemes. Each divides the `totals` of the classes into a table of counts, clients × classes."""

import numpy as np
from numpy.random import Generator

from ...shared.arrays import Array

_SMALLEST_SHARE = 1e-12
_MOST_FITTING_STEPS = 500


def iid(totals: Array, clients: int) -> Array:
    """Give rows to the clients in turn, class after class, so that sizes and class counts differ by one at most."""
    cumulative_counts = (np.cumsum(totals) + np.arange(clients)[::-1, None]) // clients
    return np.asarray(np.diff(cumulative_counts, prepend=0))


def dirichlet(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """Divide each class by its own draw from Dir(alpha)."""
    return apportion(totals, rng.dirichlet(np.full(clients, alpha), len(totals)).T, rng)


def capped(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """Divide class after class as NIID-Bench does: among the clients that do not yet hold an even share of all rows."""
    counts = np.zeros((clients, len(totals)), np.int64)
    sizes = np.zeros(clients, np.int64)
    for label in np.flatnonzero(totals):
        below_cap = np.flatnonzero(sizes < totals.sum() / clients)
        counts[below_cap, label] = dirichlet(totals[[label]], len(below_cap), alpha, rng)[:, 0]
        sizes += counts[:, label]
    return counts


def quantity(totals: Array, clients: int, alpha: float, rng: Generator) -> Array:
    """Divide every class by one draw from Dir(alpha), so that the clients' sizes differ and their labels do not."""
    return apportion(totals, rng.dirichlet(np.full(clients, alpha))[:, None], rng)


def silos(totals: Array, clients: int, alpha: float, quantity_alpha: float, rng: Generator) -> Array:
    """Draw sizes from Dir(quantity_alpha), with the largest for client 0, and each client's labels from Dir(alpha).

    The labels that are drawn need not be those that exist, so iterative proportional fitting scales the table to match
    both the sizes and the class totals.
    """
    sizes = rng.dirichlet(np.full(clients, quantity_alpha)).clip(min=_SMALLEST_SHARE) * totals.sum()
    largest = sizes.argmax()
    sizes[[0, largest]] = sizes[[largest, 0]]
    shares = rng.dirichlet(np.full(len(totals), alpha), clients).clip(min=_SMALLEST_SHARE)
    for _ in range(_MOST_FITTING_STEPS):
        shares *= (sizes / (shares @ totals))[:, None]
        shares /= shares.sum(axis=0)
        if np.abs(shares @ totals - sizes).max() < 0.5:
            break
    return apportion(totals, shares, rng)


def shards(totals: Array, clients: int, per_client: int, rng: Generator) -> Array:
    """Sort the rows by label, cut them into equal shards, and draw some for each client (McMahan et al., 2017)."""
    shard_count = clients * per_client
    cuts = np.arange(shard_count + 1) * totals.sum() // shard_count
    client_of_row = np.repeat(rng.permutation(shard_count) // per_client, np.diff(cuts))
    label_of_row = np.repeat(np.arange(len(totals)), totals)
    cell_of_row = client_of_row * len(totals) + label_of_row
    return np.bincount(cell_of_row, minlength=clients * len(totals)).reshape(clients, -1)


def apportion(totals: Array, shares: Array, rng: Generator) -> Array:
    """Round the clients' shares of each class to counts that sum to its total."""
    offsets = rng.random(len(totals))  # They keep the rounding from favouring any client.
    edges = np.floor(np.cumsum(shares, axis=0) * totals + offsets).astype(np.int64)
    edges[-1] = totals
    return np.asarray(np.diff(np.minimum(edges, totals), axis=0, prepend=0))
