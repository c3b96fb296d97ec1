"""What each party adds to the split model: its Shapley value, and the score without it."""

from functools import cache

import torch
from numpy.random import Generator
from torch import Tensor

from ..shared.arrays import Array
from ..shared.records import Json
from ..shared.shapley import shapley
from .head import Head
from .scores import chance, headline

_COALITIONS = 40  # A party. Exact for up to 8 parties.


def attribute(head: Head, embeddings: dict[str, Tensor], truth: Array, rng: Generator) -> Json | None:
    """A coalition is worth the trained model's held-out score with the others absent, and the empty one chance."""
    if truth.min() == truth.max():
        return None

    @cache
    def worth(coalition: frozenset[int]) -> float:
        if not coalition:
            return chance(head.target)
        present = torch.tensor([float(place in coalition) for place in range(len(embeddings))])
        score = headline(head.target, truth, head.predict(list(embeddings.values()), present.expand(len(truth), -1)))
        assert score is not None
        return score

    everyone = frozenset(range(len(embeddings)))
    shares = shapley(lambda coalitions: list(map(worth, coalitions)), len(embeddings), _COALITIONS, rng)
    return {
        party: {"shapley": float(shares.values[place]), "absent": worth(everyone - {place})}
        for place, party in enumerate(embeddings)
    }
