"""`--remedy`: training that forgets less of what absent clients held."""

import numpy as np

from ...shared.arrays import Array


@np.errstate(divide="ignore")
def logit_offsets(counts: Array, client: int) -> Array:
    """The log of the client's share of each class, so that the model learns the whole federation's mix of classes.

    A class that it lacks gets −∞ and so no gradient. Any finite offset leaves one, which Adam scales to a full step.
    """
    return np.asarray(np.log(counts[client] / counts.sum(axis=0).clip(min=1)), np.float32)
