"""`--remedy logit-adjustment`, which keeps the model from forgetting the classes of absent clients."""

import numpy as np

from ...shared.arrays import Array


@np.errstate(divide="ignore")
def logit_offsets(counts: Array, client: int) -> Array:
    """Return the offsets that a client adds to its logits in training: the log of its share of each class's rows.

    The model then learns the whole federation's mix of classes. A class that the client lacks gets −∞ and so no
    gradient. Any finite offset would leave a small one, which Adam scales to a full step.
    """
    return np.asarray(np.log(counts[client] / counts.sum(axis=0).clip(min=1)), np.float32)
