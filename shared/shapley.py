"""Shapley values: each player's share in what all gain together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb

import numpy as np
from numpy.random import Generator

from .arrays import Array

Game = Callable[[frozenset[int]], float]


@dataclass(frozen=True)
class Shares:
    """The values sum to `gain`, the worth of all less that of none. Exact values have no error."""

    values: Array
    errors: Array
    gain: float


def shapley(game: Game, players: int, permutations: int, rng: Generator) -> Shares:
    """Exact where all coalitions are no more than those that the permutations might need."""
    worth = cache(game)
    gain = worth(frozenset(range(players))) - worth(frozenset())
    if 2**players - 2 <= permutations * (players - 1):
        return Shares(np.array([_exact(worth, players, player) for player in range(players)]), np.zeros(players), gain)
    gains = np.empty((permutations, players))
    for row in gains:
        order = rng.permutation(players).tolist()
        row[order] = np.diff([worth(frozenset(order[:size])) for size in range(players + 1)])
    return Shares(gains.mean(axis=0), gains.std(axis=0, ddof=1) / np.sqrt(permutations), gain)


def _exact(worth: Game, players: int, player: int) -> float:
    others = [other for other in range(players) if other != player]
    return sum(
        (worth(frozenset((*coalition, player))) - worth(frozenset(coalition))) / (players * comb(players - 1, size))
        for size in range(players)
        for coalition in combinations(others, size)
    )
