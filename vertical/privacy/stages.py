"""The two stages of protected training.

First the parties' encoders learn from noised labels. Then the label holder refits the head by itself, on their
embeddings and the true labels, so that nothing computed from a true label is ever sent.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from ...shared.arrays import Array
from ...shared.parallel.global_lock import GLOBAL_LOCK
from ...shared.tasks.task import Task
from ...shared.training.isolation import seeded
from ..spec import ComparisonSpec
from ..splitnn.networks import EncoderFactory
from ..splitnn.trainer import FittedModel, SplitTrainer, TrainingJob

# Nothing is sent during the refit, so its embeddings need not be narrow.
REFIT_EMBEDDING = 16
# On a table this small, the refit does better with a fixed number of steps than with rows set aside to stop on.
_SMALL_TABLE_ROWS = 2000
_SMALL_TABLE_STEPS = 120
# Added to each variance in whitening, so that directions with almost none are not amplified.
_WHITENING_EPSILON = 0.03


def noised_training_spec(spec: ComparisonSpec) -> ComparisonSpec:
    """Return the options of the first stage. Its length is fixed, as a loss on noised labels would stop at random."""
    return spec.model_copy(update={"epochs": spec.private_epochs or spec.epochs, "patience": 0})


def embeddings_frame(embeddings: Array) -> pd.DataFrame:
    """Return received embeddings as a table, which the label holder preprocesses like any other columns."""
    names = [f"embedding {number + 1}" for number in range(embeddings.shape[1])]
    return pd.DataFrame(embeddings.astype(np.float64), columns=names)


@dataclass(frozen=True)
class Refit:
    """The second stage: the label holder's training on the true labels.

    Attributes:
        spec: The options of the comparison or deployment.
        task: What kind of label it is.
        labels: The true labels.
        encoders: The user's encoders by party. Only the label holder's is used.
        label_holder: The label holder's name, if it has columns of its own.
    """

    spec: ComparisonSpec
    task: Task
    labels: Array
    encoders: Mapping[str, EncoderFactory]
    label_holder: str | None

    def __call__(self, jobs: Sequence[TrainingJob]) -> list[FittedModel]:
        """Train on the label holder's own inputs and on every other party's standardized embeddings."""
        spec = self._refit_spec()
        senders = [party for party in jobs[0].inputs if party != self.label_holder]
        whitened_jobs = []
        whitenings_by_job = []
        with GLOBAL_LOCK.held(), threadpool_limits(1):
            for job in jobs:
                whitenings = {party: _whitening_matrix(job.inputs[party][job.fold.train]) for party in senders}
                inputs = {party: values for party, values in job.inputs.items() if party == self.label_holder}
                inputs |= {party: job.inputs[party] @ matrix for party, matrix in whitenings.items()}
                whitened_jobs.append(TrainingJob(inputs, job.fold.for_training(spec)))
                whitenings_by_job.append(whitenings)
        encoders = {**self.encoders, **dict.fromkeys(senders, nn.Linear)}
        models = SplitTrainer(spec, self.task, self.labels, encoders, track_test_loss=False).fit(whitened_jobs)
        return list(map(_absorb_whitening, models, jobs, whitenings_by_job))

    def _refit_spec(self) -> ComparisonSpec:
        """Return the refit's options. The encoders have done most of the learning, so it takes larger batches."""
        rows = len(self.labels)
        batch_size = 4 * (self.spec.batch_size or rows)
        changes = {"embedding": REFIT_EMBEDDING, "batch_size": batch_size}
        if rows < _SMALL_TABLE_ROWS:
            steps_per_epoch = math.ceil(0.8 * rows / batch_size)
            changes |= {"patience": 0, "epochs": math.ceil(_SMALL_TABLE_STEPS / steps_per_epoch)}
        return self.spec.model_copy(update=changes)


def _whitening_matrix(embeddings: Array) -> Array:
    """Return the matrix that decorrelates the embeddings and evens out their variances.

    They vary most along what the noised labels taught, and the true labels may need the other directions too.
    """
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(embeddings.T)))
    return np.asarray(directions / np.sqrt(variances + _WHITENING_EPSILON), np.float32)


def _absorb_whitening(model: FittedModel, job: TrainingJob, whitenings: Mapping[str, Array]) -> FittedModel:
    """Multiply each party's whitening into its linear layer, so that the model takes the job's original inputs."""
    encoders = dict(model.encoders)
    with seeded(0), torch.no_grad():
        for party, matrix in whitenings.items():
            weight = encoders[party].get_parameter("weight")
            weight.copy_(weight @ torch.from_numpy(matrix).T)
            # A saved model loads this as an `mlp` with no hidden layer, whose weights are named by position.
            encoders[party] = nn.Sequential(encoders[party])
    inputs = {party: job.inputs[party] for party in encoders}
    return replace(model, job=TrainingJob(inputs, job.fold), encoders=encoders)
