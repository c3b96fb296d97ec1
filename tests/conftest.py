import itertools
import signal

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from flkit import horizontal

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A shell starts a background job with Ctrl-C ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What `make quick` runs, by the start of its path. All else is slow, so that a new file cannot stretch it.
QUICK = (
    "cli/test_help",
    "datasets/",
    "horizontal/strategies/test_formulas",
    "horizontal/strategies/test_strategies",
    "horizontal/test_sites",
    "shared/reporting/",
    "shared/stats/",
    "shared/storage/",
    "shared/tasks/",
    "shared/test_numbers",
    "shared/tls/",
    "shared/training/test_stopping",
    "test_manual",
    "vertical/privacy/test_privacy",
    "vertical/splitnn/test_splitnn",
)


def pytest_itemcollected(item):
    if item.get_closest_marker("servers") or not item.nodeid.removeprefix("tests/").startswith(QUICK):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """Run the tests that start Ray last. Its threads outlive it, and a process that is forked beside them can hang."""
    items.sort(key=lambda item: item.path.name == "test_engines.py")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLKIT_DATA", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def run(tmp_path):
    """A small run on digits, in a new folder each time."""
    numbers = itertools.count()

    def small_run(**options):
        small = {"dataset": "digits", "model": "mlp", "clients": 3, "rounds": 2, "workers": 1, "precision": "fp32"}
        quiet = {"report": False, "progress": False, "device": "cpu", "out": tmp_path / f"run{next(numbers)}"}
        return horizontal.run(**small | quiet | options)

    return small_run


@pytest.fixture
def arrays():
    """What a user's .npz holds: three classes of 12 × 12 colour images, each class bright in one channel."""
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    x = rng.integers(0, 128, (120, 12, 12, 3), dtype=np.uint8)
    x[np.arange(120), :, :, y] += 128
    return {"x_train": x[:90], "y_train": y[:90], "x_test": x[90:], "y_test": y[90:]}


@pytest.fixture
def patients():
    """Three sites of unequal size, where age and ward decide who is ill."""
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 300)
    ward = rng.choice(["Süd", "Nord", "Ost"], 300)
    return pd.DataFrame(
        {
            "patient": [f"P{number:04}" for number in range(300)],
            "site": rng.choice(["west", "east", "NA"], 300, p=[0.5, 0.3, 0.2]),
            "age": age,
            "dose": rng.random(300).round(2),
            "ward": ward,
            "ill": np.where(age + 30 * (ward == "Süd") > 65, "yes", "no"),
        }
    )
