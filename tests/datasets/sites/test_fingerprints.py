"""A stored run must never be returned for a table that has changed, in a simulation or at a real site."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit.datasets import DataSpec
from flkit.datasets.sites.site_data import SiteData
from flkit.datasets.sites.tables import load_tables


def simulated():
    return load_tables(DataSpec.build({"dataset": "sites", "label": "y"}))


def fingerprints():
    site = SiteData.load(DataSpec.build({"dataset": "sites/north.csv", "label": "y"})).describe()
    return {simulated().fingerprint, (site.fingerprint, site.header_fingerprint)}


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.rename(columns={"x0": "x1", "x1": "x0"}),
        lambda table: table.replace({"ward": {"left": "east"}}),
        lambda table: table.assign(x0=table["x0"] + 1e-10),
        lambda table: table.replace({"x2": {1e6: 2e6}}),
    ],
    ids=["headers", "spelling", "below float32", "clipped value"],
)
def test_any_change_to_a_table_changes_its_fingerprints(change):
    Path("sites").mkdir()
    rng = np.random.default_rng(0)
    for site in ("north", "south"):
        table = pd.DataFrame(rng.normal(size=(60, 3)).round(3)).add_prefix("x")
        table.assign(ward=["left", "right"] * 30, y=rng.integers(2, size=60)).to_csv(f"sites/{site}.csv", index=False)
    north = pd.read_csv("sites/north.csv")
    north.loc[simulated().rows["test"][0], "x2"] = 1e6  # No statistic of the training rows shows a change to this.
    north.to_csv("sites/north.csv", index=False)
    before = fingerprints()
    assert fingerprints() == before
    change(north).to_csv("sites/north.csv", index=False)
    assert not before & fingerprints()
