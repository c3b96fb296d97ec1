"""The Pima diabetes study (NIDDK; Smith et al., 1988), from the `faraway` package. flkit does not ship it."""

import numpy as np
import pandas as pd

from ..shared.arrays import Array, Rows

LABEL = "Outcome"
_KAGGLE_NAMES = {
    "pregnant": "Pregnancies",
    "glucose": "Glucose",
    "diastolic": "BloodPressure",
    "triceps": "SkinThickness",
    "insulin": "Insulin",
    "bmi": "BMI",
    "diabetes": "DiabetesPedigreeFunction",
    "age": "Age",
    "test": LABEL,
}
_NEVER_ZERO = ["Glucose", "BloodPressure", "SkinThickness", "Insulin", "BMI"]


def load_pima() -> pd.DataFrame:
    """Load the Pima diabetes table.

    Returns:
        All 768 patients, with the label in "Outcome", and NaN where the source has a zero that no living person has.

    Example:
        >>> load_pima().to_csv("pima.csv", index=False)
    """
    from faraway.datasets import pima

    table: pd.DataFrame = pima.load().rename(columns=_KAGGLE_NAMES)
    table[_NEVER_ZERO] = table[_NEVER_ZERO].mask(table[_NEVER_ZERO] == 0)
    return table


def standardized(columns: pd.DataFrame, train: Rows) -> Array:
    """Encode each column as one input, as the published networks do: fill in the median, then standardize.

    Both steps use the statistics of the `train` rows.
    """
    values = columns.to_numpy(float)
    medians = np.nan_to_num(pd.DataFrame(values[train]).median())
    values = np.where(np.isnan(values), medians, values)
    deviations = np.where(np.ptp(values[train], axis=0), values[train].std(axis=0), 1)
    return np.asarray((values - values[train].mean(axis=0)) / deviations, np.float32)
