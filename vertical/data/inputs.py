"""Turning a party's columns into its encoder's inputs."""

import numpy as np
import pandas as pd

from ...datasets.tables.features.encoder import Features
from ...shared.arrays import Array, Rows


def as_inputs(features: Features, columns: pd.DataFrame) -> Array:
    """Apply a fitted preprocessing. A party with no usable column gets one input that is always zero."""
    if not features.width:
        return np.zeros((len(columns), 1), np.float32)
    return features.transform(columns)


def prepare_inputs(columns: pd.DataFrame, train: Rows) -> Array:
    """Return the inputs of all rows, from a preprocessing that is fitted on the `train` rows only."""
    return as_inputs(Features.fit(columns.iloc[train]), columns)
