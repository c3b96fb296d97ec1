"""A round as a cooperative game, whose players are the clients that trained. `--shapley` shares out its gain."""

from collections.abc import Callable

from ...shared.arrays import Weights, nbytes, weighted_mean
from ...shared.stats.shapley import Coalition, Game

# The size of the coalitions' models that are scored together.
_MOST_BYTES = 2**27


def round_game(
    before: Weights, client_weights: list[Weights], sizes: list[int], score: Callable[[list[Weights]], list[float]]
) -> Game:
    """Return the game in which a coalition is worth the score of its members' mean weights.

    The empty coalition has the weights `before`, with which the round began.
    """

    def model(coalition: Coalition) -> Weights:
        members = sorted(coalition)
        if not members:
            return before
        return weighted_mean([client_weights[member] for member in members], [sizes[member] for member in members])

    def worths(coalitions: list[Coalition]) -> list[float]:
        batch_size = 1 + _MOST_BYTES // nbytes(before)
        batches = (coalitions[start : start + batch_size] for start in range(0, len(coalitions), batch_size))
        return [worth for batch in batches for worth in score([model(coalition) for coalition in batch])]

    return worths
