"""The requests of an exact model, in the terms of every federation, and the sums that answer them.

Round 0 is a `Train` request that asks for counts. Each later round is one that carries the design and some
coefficients, and its `update` has the `LikelihoodSums` at each. Held-out rows are scored by `Evaluate`.
"""

from collections.abc import Sequence

import numpy as np

from ...shared.arrays import Array, ArrayTree, Weights
from ..regression.design import Design, Variable
from ..regression.likelihoods import LikelihoodSums

# The subsets of a site's rows on which a likelihood can be asked for.
TRAINING = 0
DEVELOPMENT = 1  # Training and validation rows.
EVERY_ROW = 2
FOLDS = 5
WITHOUT_FOLD = range(3, 3 + FOLDS)  # The development rows, less one fold of them.

# A survey's update has this key beside its sums: how a site spells the categories that it has named before.
SPELLINGS = "spellings"
# A stored model has these keys too: the coefficients, fitted without a split, that scored it.
SCORING = {"validation": "validation_coefficients", "test": "test_coefficients"}


def model_weights(design: Design, coefficients: Array) -> Weights:
    """Return the weights of a request or of a stored model. A `Train` request has a row of coefficients per fit."""
    return design.to_arrays() | {"coefficients": coefficients}


def empty_survey(variables: Sequence[Variable]) -> ArrayTree:
    """Return the answer to round 0 for no rows.

    For each variable it counts the rows in which it is `missing`, and the rows to fit that have each of its `levels`,
    followed by those that have none. For a Poisson model it also counts the `fractional_labels` among the rows to fit.
    """
    levels = {str(number): np.zeros(max(len(own.levels), 1) + 1, np.int64) for number, own in enumerate(variables)}
    return {"missing": np.zeros(len(variables), np.int64), "levels": levels, "fractional_labels": np.zeros(1, np.int64)}


def empty_likelihoods(coefficients: Array) -> ArrayTree:
    """Return the answer to a later round for no rows."""
    return {str(number): LikelihoodSums.zeros(len(own)).to_arrays() for number, own in enumerate(coefficients)}
