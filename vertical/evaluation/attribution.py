"""What each party adds to the split model: its Shapley value, and the score without it."""

import torch
from numpy.random import Generator

from ...shared.arrays import Array
from ...shared.stats.shapley import Coalition, shapley
from ...shared.storage.run_folder import Json
from ..splitnn.networks import CHUNK_ROWS, run_head
from ..splitnn.trainer import FittedModel

# This covers every coalition of up to 8 parties.
_COALITIONS_PER_PARTY = 40


def party_contributions(model: FittedModel, test_labels: Array, rng: Generator) -> Json | None:
    """Return each party's "shapley" value and the score when it is "absent", or None if the score is undefined.

    A coalition is worth the trained model's held-out score with all other parties absent. The empty one is worth
    chance. Nothing is trained again.
    """
    if test_labels.min() == test_labels.max():
        return None
    embeddings = model.embed(model.job.fold.test)
    n_rows = len(test_labels)
    parties = range(len(embeddings))
    coalitions_per_call = max(CHUNK_ROWS // n_rows, 1)
    scores = {Coalition(): model.task.chance}

    def score_in_one_call(coalitions: list[Coalition]) -> None:
        present = torch.tensor([[float(party in coalition) for party in parties] for coalition in coalitions])
        repeated = [embedding.expand(len(coalitions), -1, -1).flatten(0, 1) for embedding in embeddings.values()]
        predictions = model.task.predict(run_head(model.head, repeated, present.repeat_interleave(n_rows, dim=0)))
        for number, coalition in enumerate(coalitions):
            own_predictions = predictions[number * n_rows : (number + 1) * n_rows]
            scores[coalition] = model.task.headline_score(test_labels, own_predictions) or 0.0

    def coalition_scores(coalitions: list[Coalition]) -> list[float]:
        new = [coalition for coalition in coalitions if coalition not in scores]
        for start in range(0, len(new), coalitions_per_call):
            score_in_one_call(new[start : start + coalitions_per_call])
        return [scores[coalition] for coalition in coalitions]

    values = shapley(coalition_scores, len(parties), _COALITIONS_PER_PARTY, rng).values.tolist()
    without = coalition_scores([Coalition(parties) - {party} for party in parties])
    return {name: {"shapley": values[party], "absent": without[party]} for party, name in enumerate(embeddings)}
