"""What each party adds to the split model: its Shapley value, and the score without it."""

import torch
from numpy.random import Generator

from ...shared.arrays import Array
from ...shared.stats.shapley import Coalition, shapley
from ...shared.storage.run_folder import Json
from ..splitnn.networks import CHUNK, outputs
from ..splitnn.trainer import FittedModel
from .scores import chance, headline

_BUDGET = 40  # Coalitions a party, which is all of them for up to 8 parties.


def attribute(fit: FittedModel, truth: Array, rng: Generator) -> Json | None:
    """A coalition is worth the trained model's held-out score with the others absent, and the empty one chance."""
    if truth.min() == truth.max():
        return None
    embeddings = fit.embed(fit.training.fold.test)
    rows = len(truth)
    parties = range(len(embeddings))
    known = {Coalition(): chance(fit.target)}

    def worths(coalitions: list[Coalition]) -> list[float]:
        new = [one for one in coalitions if one not in known]
        most = max(CHUNK // rows, 1)
        for some in (new[start : start + most] for start in range(0, len(new), most)):
            present = torch.tensor([[float(party in one) for party in parties] for one in some])
            repeated = [one.expand(len(some), -1, -1).flatten(0, 1) for one in embeddings.values()]
            predicted = fit.target.decode(outputs(fit.top, repeated, present.repeat_interleave(rows, dim=0)))
            for place, one in enumerate(some):
                known[one] = headline(fit.target, truth, predicted[place * rows : (place + 1) * rows]) or 0.0
        return [known[one] for one in coalitions]

    values = shapley(worths, len(parties), _BUDGET, rng).values.tolist()
    absent = worths([Coalition(parties) - {party} for party in parties])
    return {name: {"shapley": values[party], "absent": absent[party]} for party, name in enumerate(embeddings)}
