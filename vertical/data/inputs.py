"""A party's columns as its encoder's inputs."""

import numpy as np
import pandas as pd

from ...datasets.tables.features.encoder import Features
from ...shared.arrays import Array, Rows


def as_inputs(features: Features, columns: pd.DataFrame) -> Array:
    """A party with no usable column has one input, which says nothing."""
    return features.transform(columns) if features.width else np.zeros((len(columns), 1), np.float32)


def prepare_inputs(columns: pd.DataFrame, train: Rows) -> Array:
    """A party's columns as numbers, by a preprocessing that has seen the training rows alone."""
    return as_inputs(Features.fit(columns.iloc[train]), columns)


# Former names, until their importers have moved.
prepared = prepare_inputs
