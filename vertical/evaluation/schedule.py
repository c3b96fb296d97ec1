"""Which folds train together, and the tasks that workers share. Neither depends on the workers or on a resume."""

import numpy as np
import torch

from ...shared.training.accel.stack import in_even_parts
from ...shared.training.accel.stackable import footprint
from ..data.folds import Fold
from ..spec import BOOSTING, CENTRALIZED, PRIVATE, SPLIT
from ..splitnn.networks import CHUNK
from ..splitnn.trainer import make_encoder_setup
from .comparison import CrossValidation, Task

_BUDGET = 400_000_000  # Bytes, for the folds of one task.
_FEWEST_TOGETHER = 4  # Where fewer fit, arithmetic outweighs the calls, and folds are better shared among workers.
_MOST_TOGETHER = 20  # More would save little, and leave an interrupted run with less.
_SLOWEST_FIRST = (BOOSTING, PRIVATE, SPLIT, CENTRALIZED)


def teams(contest: CrossValidation, folds: list[Fold]) -> list[list[Fold]]:
    """As few as fit the budget, of even sizes."""
    fit = _BUDGET // _bytes(contest, folds[0]) if len(folds) > 1 else 1
    most = min(fit, _MOST_TOGETHER) if fit >= _FEWEST_TOGETHER else 1
    return in_even_parts(folds, most)


def tasks(contest: CrossValidation, teams: list[list[Fold]]) -> list[Task]:
    """A task is a team of folds. A single team is shared out by model, and its boosting, last, by fold."""
    if len(teams) > 1:
        return [(team, contest.models) for team in teams]
    (team,) = teams
    lineups = contest.lineups(contest.models, len(teams[0]))
    if len(team) == 1:
        order = [*_SLOWEST_FIRST, *contest.cohort.frames]
        return [(team, names) for names in sorted(lineups, key=lambda names: order.index(names[0]))]
    boosted = [([fold], [BOOSTING]) for fold in team if [BOOSTING] in lineups]
    return [*((team, names) for names in lineups if names != [BOOSTING]), *boosted]


def _bytes(contest: CrossValidation, fold: Fold) -> int:
    """What one fold takes: its inputs as they are, pooled and stacked, its embeddings, and its networks in training."""
    spec = contest.spec
    rows = len(contest.cohort.labels)
    widths = contest.widths
    head = contest.trainer.head(len(widths), [fold]).networks[0]
    sizes = [footprint(head, torch.zeros(2, len(widths), spec.embedding))] * len(widths)
    for name, width in (widths | {CENTRALIZED: sum(widths.values())}).items():
        inputs = np.zeros((2, width), np.float32)
        encoder = make_encoder_setup(spec, inputs, fold, 0, contest.encoders.get(name)).encoder
        sizes.append(footprint(encoder, torch.from_numpy(inputs)))
    batch = max(min(spec.batch_size or rows, rows), min(CHUNK, len(fold.test)) // 3)  # Predicting keeps no graph.
    numbers = 3 * sum(widths.values()) + len(widths) * (3 * spec.private_embedding + 4)
    return 4 * rows * numbers + sum(own + batch * each for own, each in sizes)
