"""Table I of "Analyzing the Impact of Participant Failures in Cross-Silo Federated Learning"."""

import numpy as np

from ...shared.arrays import Array

# The concentrations with which the paper drew the table.
ALPHA = 1.0
QUANTITY_ALPHA = 2.5
# The counts are of CIFAR-10's 5,000 rows per class, before each participant splits off its validation rows.
ROWS_PER_CLASS = 5000
COUNTS = np.array(
    [
        [454, 1604, 189, 243, 2737, 478, 939, 1473, 377, 413],
        [683, 287, 501, 417, 573, 170, 167, 261, 31, 396],
        [550, 162, 90, 208, 16, 361, 18, 183, 98, 315],
        [233, 1650, 832, 706, 66, 2435, 28, 141, 1435, 36],
        [58, 211, 666, 336, 118, 259, 945, 190, 89, 526],
        [1262, 203, 1633, 640, 413, 113, 301, 1502, 1694, 909],
        [1126, 326, 266, 1520, 497, 3, 1868, 818, 156, 1639],
        [31, 143, 121, 143, 72, 231, 58, 22, 756, 228],
        [23, 263, 219, 567, 352, 215, 341, 329, 56, 131],
        [575, 146, 479, 216, 153, 731, 332, 78, 305, 403],
    ]
)


def scaled(train: Array, validation: Array) -> tuple[Array, Array]:
    """Scale the table to the given rows per class, and return its training and its validation counts."""
    held = COUNTS * (train + validation) // ROWS_PER_CLASS
    edges = np.rint(held.cumsum(axis=0) * train / (train + validation)).astype(np.int64)
    train_counts = np.diff(edges, axis=0, prepend=0)
    return train_counts, held - train_counts
