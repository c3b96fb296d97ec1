"""`--remedy`: training that forgets less of what absent clients held."""

import numpy as np

from ..shared.arrays import Array


def logit_offsets(counts: Array, present: list[int], client: int) -> Array:
    """What a client adds to its logits in training, so that the model learns the whole federation's class shares."""
    return np.asarray(np.log((counts[client] + 1) / (counts.sum(axis=0) + 1)), np.float32)
