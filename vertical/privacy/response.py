"""Randomized response, which gives labels ε-local differential privacy.

Whatever a patient's label is, no answer is more than e^ε times as likely as it would be under another label.
"""

import math

import numpy as np

from ...shared.arrays import Array
from ...shared.tasks.task import Task


def randomized_response(
    task: Task, labels: Array, epsilon: float, bounds: tuple[float, float] | None, uniform: Array
) -> Array:
    """Return the noised labels.

    Args:
        task: What kind of label it is.
        labels: The true labels.
        epsilon: The privacy parameter ε. A lower one hides more.
        bounds: The lowest and the highest value of a numeric label. Classes need none.
        uniform: For each label, a random number from [0, 1), which decides its noise.
    """
    if task.classes:
        return _noise_classes(labels, len(task.classes), epsilon, uniform)
    assert bounds is not None
    return _noise_numbers(labels, bounds, epsilon, uniform)


def _noise_classes(labels: Array, n_classes: int, epsilon: float, uniform: Array) -> Array:
    """Answer with the true class e^ε times as often as with each other class."""
    other_class_probability = 1 / (math.exp(epsilon) + n_classes - 1)
    # Shifts of 1 to n_classes - 1 each take that probability. The rest goes to n_classes, which is the true class.
    shift = np.minimum(uniform / other_class_probability + 1, n_classes).astype(np.int64)
    return np.asarray((labels + shift) % n_classes)


def _noise_numbers(labels: Array, bounds: tuple[float, float], epsilon: float, uniform: Array) -> Array:
    """Answer with one of two values, whose expectation is the label clipped to the bounds.

    This is the mechanism of Duchi, Jordan and Wainwright.
    """
    low, high = bounds
    middle = (low + high) / 2
    radius = (high - low) / 2
    signal_share = math.tanh(epsilon / 2)
    high_probability = (1 + signal_share * np.clip((labels - middle) / radius, -1, 1)) / 2
    return np.asarray(middle + np.where(uniform < high_probability, radius, -radius) / signal_share)
