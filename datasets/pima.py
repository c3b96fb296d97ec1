"""The Pima diabetes study (NIDDK; Smith et al., 1988), from the `faraway` package. flkit does not ship it."""

import pandas as pd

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
    """All 768 patients, with NaN where the source has a zero that no living person can have."""
    from faraway.datasets import pima

    table: pd.DataFrame = pima.load().rename(columns=_KAGGLE_NAMES)
    table[_NEVER_ZERO] = table[_NEVER_ZERO].mask(table[_NEVER_ZERO] == 0)
    return table
