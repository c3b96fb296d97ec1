"""A round as a game, whose players are the clients that trained."""

from collections.abc import Callable

from ...shared.arrays import Weights, nbytes, weighted_mean
from ...shared.stats.shapley import Coalition, Game
from ..federation import Reply

_MOST_BYTES = 2**27  # Of models that are scored together.


def round_game(before: Weights, updates: list[Reply], score: Callable[[list[Weights]], list[float]]) -> Game:
    """A coalition's model is its members' mean by rows. The empty one has the model that the round began with."""

    def model(coalition: Coalition) -> Weights:
        members = [updates[place] for place in sorted(coalition)]
        return weighted_mean([m.weights for m in members], [m.size for m in members]) if members else before

    def worths(coalitions: list[Coalition]) -> list[float]:
        size = 1 + _MOST_BYTES // nbytes(before)
        parts = (coalitions[at : at + size] for at in range(0, len(coalitions), size))
        return [worth for part in parts for worth in score(list(map(model, part)))]

    return worths
