"""Protected training: encoders learn from noised labels, and then the label holder refits alone on the true ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from ...shared.arrays import Array
from ...shared.training.isolation import seeded
from ..spec import ComparisonSpec
from ..splitnn.networks import EncoderFactory
from ..splitnn.trainer import FittedModel, SplitTrainer, TrainingJob
from ..target import Target

REFIT_EMBEDDING = 16  # Nothing is sent in the refit, so nothing there need be narrow.
_SHORT = 2000
_SHORT_STEPS = 120  # Under so many rows, the refit does better without setting any aside to stop on.
_FAINT = 0.03  # A direction with a smaller variance than this is not blown up to 1.


def noised_training_spec(spec: ComparisonSpec) -> ComparisonSpec:
    """The training on noised labels has a set length, as their validation loss would stop it at random."""
    return spec.model_copy(update={"epochs": spec.private_epochs or spec.epochs, "patience": 0})


def embeddings_frame(embeddings: Array) -> pd.DataFrame:
    names = [f"embedding {number + 1}" for number in range(embeddings.shape[1])]
    return pd.DataFrame(embeddings.astype(np.float64), columns=names)


@dataclass(frozen=True)
class Refit:
    """`holder` is the label holder's name if it has columns. Of the user's `encoders` only its own counts here."""

    spec: ComparisonSpec
    target: Target
    labels: Array
    encoders: Mapping[str, EncoderFactory]
    holder: str | None

    def __call__(self, trainings: Sequence[TrainingJob]) -> list[FittedModel]:
        """The label holder's inputs are its own, and every other party's are its standardized embeddings."""
        spec = self._settings()
        received = [party for party in trainings[0].inputs if party != self.holder]
        whitened = []
        whitenings = []
        with threadpool_limits(1):
            for one in trainings:
                whitenings.append({party: _whitening(one.inputs[party][one.fold.train]) for party in received})
                inputs = {party: values for party, values in one.inputs.items() if party == self.holder}
                inputs |= {party: one.inputs[party] @ whitening for party, whitening in whitenings[-1].items()}
                whitened.append(TrainingJob(inputs, one.fold.for_training(spec)))
        encoders = {**self.encoders, **dict.fromkeys(received, nn.Linear)}
        fits = SplitTrainer(spec, self.target, self.labels, encoders, watches=False).fit(whitened)
        return [_unwhitened(*each) for each in zip(fits, trainings, whitenings, strict=True)]

    def _settings(self) -> ComparisonSpec:
        """The encoders have done most of the learning, so it takes fewer and larger batches."""
        rows = len(self.labels)
        update = {"embedding": REFIT_EMBEDDING, "batch_size": 4 * (self.spec.batch_size or rows)}
        if rows < _SHORT:
            update |= {"patience": 0, "epochs": math.ceil(_SHORT_STEPS / math.ceil(0.8 * rows / update["batch_size"]))}
        return self.spec.model_copy(update=update)


def _whitening(values: Array) -> Array:
    """An embedding's numbers move together along what the noised labels taught. The true ones may need the rest."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
    return np.asarray(directions / np.sqrt(variances + _FAINT), np.float32)


def _unwhitened(fit: FittedModel, given: TrainingJob, whitenings: Mapping[str, Array]) -> FittedModel:
    """Each linear layer takes in its whitening, and so applies to the inputs as they were given."""
    encoders = dict(fit.encoders)
    with seeded(0), torch.no_grad():
        for party, whitening in whitenings.items():
            weight = encoders[party].get_parameter("weight")
            weight.copy_(weight @ torch.from_numpy(whitening).T)
            encoders[party] = nn.Sequential(encoders[party])
    return replace(
        fit, training=TrainingJob({party: given.inputs[party] for party in encoders}, given.fold), encoders=encoders
    )


# Former names, until their importers have moved.
WIDE = REFIT_EMBEDDING
as_columns = embeddings_frame
first_stage = noised_training_spec
