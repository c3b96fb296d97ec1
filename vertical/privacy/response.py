"""Randomized response: whatever a patient's label, no answer is more than e^ε times as likely as under another."""

import math

import numpy as np

from ...shared.arrays import Array
from ..target import Target


def randomized_response(
    target: Target, labels: Array, epsilon: float, bounds: tuple[float, float] | None, luck: Array
) -> Array:
    """The noised labels. `luck` has a uniform number from [0, 1) for each."""
    if target.task == "regression":
        assert bounds is not None
        return _two_sided(labels, epsilon, bounds, luck)
    classes = len(target.classes)
    lie = 1 / (math.exp(epsilon) + classes - 1)  # The chance of each other class.
    shift = np.minimum(luck / lie + 1, classes).astype(np.int64)
    return np.asarray((labels + shift) % classes)


def _two_sided(labels: Array, epsilon: float, bounds: tuple[float, float], luck: Array) -> Array:
    """Duchi, Jordan and Wainwright's: one of two values, whose mean is the label once that is clipped to the bounds."""
    middle = (bounds[0] + bounds[1]) / 2
    half = (bounds[1] - bounds[0]) / 2
    faith = math.tanh(epsilon / 2)
    high = luck < (1 + faith * np.clip((labels - middle) / half, -1, 1)) / 2
    return np.asarray(middle + np.where(high, half, -half) / faith)


# Former names, until their importers have moved.
respond = randomized_response
