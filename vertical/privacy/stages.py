"""Protected training: encoders learn from noised labels, and then the label holder refits alone on the true ones."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from ...shared.arrays import Array
from ..folds import Fold
from ..networks import OwnEncoder
from ..spec import Settings
from ..splitnn import Fit, Trainer
from ..target import Target

WIDE = 16  # Nothing is sent in the refit, so nothing there need be narrow.
_SHORT, _SHORT_STEPS = 2000, 120  # Under so many rows, the refit does better without setting any aside to stop on.
_FAINT = 0.03  # A direction with a smaller variance than this is not blown up to 1.


def first_stage(spec: Settings) -> Settings:
    """The training on noised labels has a set length, as their validation loss would stop it at random."""
    return spec.model_copy(update={"epochs": spec.private_epochs or spec.epochs, "patience": 0})


def as_columns(embeddings: Array) -> pd.DataFrame:
    names = [f"embedding {number + 1}" for number in range(embeddings.shape[1])]
    return pd.DataFrame(embeddings.astype(np.float64), columns=names)


@dataclass(frozen=True)
class Refit:
    """`encoders` are the user's own, of which only the label holder's counts here."""

    spec: Settings
    target: Target
    labels: Array
    encoders: Mapping[str, OwnEncoder]

    def __call__(
        self, own: Mapping[str, Array], received: Mapping[str, Array], fold: Fold
    ) -> tuple[Fit, list[nn.Module]]:
        """From the label holder's inputs, if it has any, and the standardized embeddings of the others.

        Also gives each party's trained layers, as they apply to these.
        """
        with threadpool_limits(1):
            whitenings = {party: _whitening(values[fold.train]) for party, values in received.items()}
            inputs = {**own, **{party: values @ whitenings[party] for party, values in received.items()}}
        spec, encoders = self._settings(), {**self.encoders, **dict.fromkeys(received, OwnEncoder("linear", nn.Linear))}
        fit = Trainer(spec, self.target, self.labels, encoders, watches=False).fit(inputs, fold.stopping(spec))
        layers = [party.predictor for party in fit.parties]
        return fit, [*layers[: len(own)], *map(_after, whitenings.values(), layers[len(own) :])]

    def _settings(self) -> Settings:
        """The encoders have done most of the learning, so it takes fewer and larger batches."""
        rows = len(self.labels)
        update = {"embedding": WIDE, "batch_size": 4 * (self.spec.batch_size or rows)}
        if rows < _SHORT:
            update |= {"patience": 0, "epochs": math.ceil(_SHORT_STEPS / math.ceil(0.8 * rows / update["batch_size"]))}
        return self.spec.model_copy(update=update)


def _whitening(values: Array) -> Array:
    """An embedding's numbers move together along what the noised labels taught. The true ones may need the rest."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
    return np.asarray(directions / np.sqrt(variances + _FAINT), np.float32)


@torch.no_grad()
def _after(whitening: Array, layer: nn.Module) -> nn.Module:
    assert isinstance(layer, nn.Linear)
    both = copy.deepcopy(layer)
    both.weight.copy_(layer.weight @ torch.from_numpy(whitening).T)
    return nn.Sequential(both)
