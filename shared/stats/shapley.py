"""Shapley values: each player's share in what all gain together.

They are the coefficients of a weighted regression of worth on membership (Lundberg and Lee, 2017), which needs far
fewer coalitions than random orders do. Each coalition is scored with its complement (Covert and Lee, 2021).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.random import Generator

from ..arrays import Array

Coalition = frozenset[int]
# The worth of each of many coalitions, so that they can be scored together.
Game = Callable[[list[Coalition]], Sequence[float]]


@dataclass(frozen=True)
class Shares:
    """The values sum to `gain`, the worth of all less that of none. Exact values have no error."""

    values: Array
    errors: Array
    gain: float


def shapley(game: Game, players: int, budget: int, rng: Generator) -> Shares:
    """From at most `budget` coalitions a player, beside all and none. Exact if there are no more than that."""
    everyone = frozenset(range(players))
    pairs = _pairs(players)
    taken = _allot(pairs, budget * players // 2)
    halves = [half for size, count in taken.items() for half in _draw(players, size, count, rng)]
    nothing, whole, *worths = game([frozenset(), everyone, *halves, *(everyone - half for half in halves)])
    gain = whole - nothing
    if players == 1:
        return Shares(np.array([gain]), np.zeros(1), gain)
    sizes = np.array(list(map(len, halves)))
    members = np.array([[player in half for player in range(players)] for half in halves]) - sizes[:, None] / players
    # What a coalition's size alone is worth favours no player, so each size has an intercept.
    design = np.column_stack([members, *(sizes == size for size in taken if 2 * size < players)])
    shares = np.array([taken[size] / pairs[size] for size in sizes])
    roots = np.sqrt(1 / (shares * [float(comb(players - 2, size - 1)) for size in sizes]))
    design = design * roots[:, None]
    gaps = np.subtract(*np.split(np.array(worths), 2)) / 2 * roots
    solver = np.linalg.pinv(design, rtol=1e-10)
    left = gaps - design @ (solver @ gaps)
    # A sandwich estimate, in which a size that is scored whole has no error.
    variances = left**2 * (1 - shares) / (1 - np.einsum("ij,ji->i", design, solver)).clip(min=1e-3)
    return Shares(solver[:players] @ gaps + gain / players, np.sqrt(solver[:players] ** 2 @ variances), gain)


def _pairs(players: int) -> dict[int, int]:
    """How many ways there are to part the players in two, by the size of the smaller part."""
    return {size: comb(players, size) // (1 + (2 * size == players)) for size in range(1, players // 2 + 1)}


def _allot(pairs: dict[int, int], budget: int) -> dict[int, int]:
    """Small coalitions are the most unlike, and get more. What one size cannot use goes to the next."""
    taken = {}
    for size in pairs:
        rest = [later for later in pairs if later >= size]
        due = budget if sum(pairs[later] for later in rest) <= budget else budget / sum(size / later for later in rest)
        taken[size] = min(pairs[size], max(round(due), 1))
        budget -= taken[size]
    return taken


def _draw(players: int, size: int, count: int, rng: Generator) -> list[Coalition]:
    """Distinct ones, none the complement of another."""
    drawn: dict[Coalition, None] = {}
    while len(drawn) < count:
        half = frozenset(rng.permutation(players)[:size].tolist())
        if 2 * size < players or 0 in half:
            drawn[half] = None
    return list(drawn)
