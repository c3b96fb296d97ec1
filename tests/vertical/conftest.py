import itertools

import numpy as np
import pandas as pd
import pytest

from flkit import vertical


@pytest.fixture(autouse=True)
def own_ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("FLKIT_LEDGER", str(tmp_path / "ledger"))


@pytest.fixture
def tables():
    """300 patients, whose outcome follows from a column at the clinic and one at the lab."""
    rng = np.random.default_rng(0)
    rows = 300
    ids = [f"{number:04}" for number in range(rows)]
    age = rng.normal(50, 10, rows)
    sugar = rng.normal(5, 1, rows)
    clinic = {
        "patient": ids,
        "age": age.round(2),
        "ward": rng.choice(["2", "ICU", "east", "west", "day"], rows),
        "smoker": rng.random(rows) < 0.3,
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
        "site": "north",
        "outcome": np.where((age - 50) / 10 + sugar - 5 + rng.normal(0, 0.3, rows) > 0, "yes", "no"),
    }
    iron = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(2))
    return {
        "clinic": pd.DataFrame(clinic),
        "lab": pd.DataFrame({"patient": ids, "sugar": sugar.round(2), "iron": iron}),
    }


@pytest.fixture
def compare():
    """A small comparison, in a new folder each time."""
    numbers = itertools.count()

    def small(tables, **options):
        quick = {"id": "patient", "label": "outcome", "folds": 2, "repeats": 1, "epochs": 2, "boosting": False}
        quiet = {"report": False, "progress": False, "workers": 1, "out": f"run{next(numbers)}"}
        return vertical.compare(tables, **quick | quiet | {"private": False} | options)

    return small
