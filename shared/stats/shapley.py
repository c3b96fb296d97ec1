"""Shapley values: each player's share of what all players gain together.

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
# Returns each coalition's worth, which is its score. It takes many at once, so that they can be scored in parallel.
Game = Callable[[list[Coalition]], Sequence[float]]


@dataclass(frozen=True)
class ShapleyValues:
    """Each player's Shapley value and its standard error, which is 0 where the value is exact.

    The values sum to `gain`: the worth of all players, less that of none.
    """

    values: Array
    errors: Array
    gain: float


def shapley(game: Game, players: int, budget: int, rng: Generator) -> ShapleyValues:
    """Estimate the Shapley values from at most `budget` coalitions per player, besides the full and the empty one.

    The values are exact if the game has no more coalitions than that.
    """
    everyone = frozenset(range(players))
    possible = _pairs_by_size(players)
    sampled = _allocate(possible, budget * players // 2)
    coalitions = [coalition for size, count in sampled.items() for coalition in _sample(players, size, count, rng)]
    complements = [everyone - coalition for coalition in coalitions]
    empty_worth, full_worth, *worths = game([frozenset(), everyone, *coalitions, *complements])
    gain = full_worth - empty_worth
    if players == 1:
        return ShapleyValues(np.array([gain]), np.zeros(1), gain)

    # The regression has one row per pair. Its target is half the difference in worth within the pair.
    sizes = np.array([len(coalition) for coalition in coalitions])
    membership = np.array([[player in coalition for player in range(players)] for coalition in coalitions])
    # What a coalition's size alone is worth favours no player, so each size has an intercept.
    intercepts = [sizes == size for size in sampled if 2 * size < players]
    design = np.column_stack([membership - sizes[:, None] / players, *intercepts])
    targets = np.subtract(*np.split(np.array(worths), 2)) / 2

    # A row's weight is the Shapley kernel, divided by the share of the pairs of its size that were sampled.
    sampled_share = np.array([sampled[size] / possible[size] for size in sizes.tolist()])
    root_weights = np.sqrt(1 / (sampled_share * [float(comb(players - 2, size - 1)) for size in sizes]))
    design = design * root_weights[:, None]
    targets = targets * root_weights
    pseudo_inverse = np.linalg.pinv(design, rtol=1e-10)
    values = pseudo_inverse[:players] @ targets + gain / players

    # The errors are a sandwich estimate, to which a size with all of its pairs scored adds nothing.
    residuals = targets - design @ (pseudo_inverse @ targets)
    leverages = np.einsum("ij,ji->i", design, pseudo_inverse)
    variances = residuals**2 * (1 - sampled_share) / (1 - leverages).clip(min=1e-3)
    return ShapleyValues(values, np.sqrt(pseudo_inverse[:players] ** 2 @ variances), gain)


def _pairs_by_size(players: int) -> dict[int, int]:
    """Count the pairs of a coalition and its complement, by the size of the smaller one."""
    pairs = {size: comb(players, size) for size in range(1, players // 2 + 1)}
    if players % 2 == 0:
        pairs[players // 2] //= 2  # With equal halves, each pair was counted from both sides.
    return pairs


def _allocate(possible: dict[int, int], budget: int) -> dict[int, int]:
    """Divide a budget of pairs among the sizes, in proportion to 1 / size, since small coalitions differ most.

    What one size cannot use goes to the larger ones.
    """
    counts = {}
    for size in possible:
        remaining = [other for other in possible if other >= size]
        all_fit = sum(possible[other] for other in remaining) <= budget
        share = budget if all_fit else budget / sum(size / other for other in remaining)
        counts[size] = min(possible[size], max(round(share), 1))
        budget -= counts[size]
    return counts


def _sample(players: int, size: int, count: int, rng: Generator) -> list[Coalition]:
    """Draw `count` distinct coalitions of one size, of which none is the complement of another."""
    drawn: dict[Coalition, None] = {}
    while len(drawn) < count:
        coalition = frozenset(rng.permutation(players)[:size].tolist())
        if 2 * size < players or 0 in coalition:
            drawn[coalition] = None
    return list(drawn)
