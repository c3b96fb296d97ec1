"""The server's side of SCAFFOLD and FedNova, which Flower lacks. Both correct for how SGD drifts at the clients."""

from dataclasses import dataclass

import numpy as np

from ..shared.arrays import Weights, weighted_mean
from ..shared.training.optimizer import OptimizerConfig
from .federation import Reply
from .flower_rules import Moments


@dataclass(frozen=True)
class Scaffold:
    """The control variate is the mean of all clients' own, weighted by rows as their weights are."""

    eta: float
    all_rows: int

    def control(self, weights: Weights, moments: Moments) -> Weights:
        return moments.get("control") or {name: np.zeros_like(w) for name, w in weights.items()}

    def __call__(self, weights: Weights, moments: Moments, replies: list[Reply], _: int) -> tuple[Weights, Moments]:
        sizes = [reply.size for reply in replies]
        step = weighted_mean([_update(reply, weights, self.eta) for reply in replies], sizes)
        change = weighted_mean([reply.control for reply in replies], sizes)
        share = sum(sizes) / self.all_rows
        control = {name: np.asarray(c + share * change[name]) for name, c in self.control(weights, moments).items()}
        return _moved(weights, step), {"control": control}


@dataclass(frozen=True)
class FedNova:
    """Each update is rescaled to the mean length, so that a client with more steps pulls no harder for them."""

    descent: OptimizerConfig

    def __call__(self, weights: Weights, moments: Moments, replies: list[Reply], _: int) -> tuple[Weights, Moments]:
        sizes = [reply.size for reply in replies]
        mean_length = float(np.average([self.descent.reach(reply.steps) for reply in replies], weights=sizes))
        updates = [_update(reply, weights, mean_length / self.descent.reach(reply.steps)) for reply in replies]
        return _moved(weights, weighted_mean(updates, sizes)), moments


def _update(reply: Reply, weights: Weights, factor: float) -> Weights:
    return {name: factor * (reply.weights[name] - w) for name, w in weights.items()}


def _moved(weights: Weights, step: Weights) -> Weights:
    return {name: np.asarray(w + step[name]) for name, w in weights.items()}
