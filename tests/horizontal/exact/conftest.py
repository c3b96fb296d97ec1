from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit import horizontal


class Cohort:
    """Patients at three sites, with a label for each model, and columns that the network's encoder would distort."""

    sites = ("a", "b", "c")
    labels = ("ill", "pressure", "visits", "died", "days")

    def __init__(self):
        rng = np.random.default_rng(0)
        rows = 450
        frame = pd.DataFrame(
            {
                "site": rng.choice(self.sites, rows, p=[0.5, 0.3, 0.2]),
                "age": rng.normal(60, 10, rows).round(1),
                "crp": rng.lognormal(0, 1.3, rows).round(2),  # Its tail passes six standard deviations.
                "weight": (70_000.123 + rng.normal(0, 0.01, rows)).round(5),  # float32 would round its spread away.
                "stage": rng.choice(["IIA", "I", "III"], rows),
            }
        )
        risk = (frame["age"] - 60) / 15 + 0.8 * (frame["stage"] == "III") + 0.3 * (frame["site"] == "b")
        self.frame = frame.assign(
            ill=(rng.logistic(risk) > 0.5).astype(int),
            pressure=rng.normal(120 + 10 * risk, 8).round(1),
            visits=rng.poisson(2 * np.exp(risk / 2)),
            died=(rng.random(rows) < 0.7).astype(int),
            days=np.ceil(rng.exponential(20 * np.exp(-risk))),
        )

    def options(self, model):
        label = dict(zip(("logistic", "linear", "poisson", "cox"), self.labels, strict=False))[model]
        time = "days" if model == "cox" else None
        others = [name for name in self.labels if name not in (label, time)]
        return {"model": model, "label": label, "time": time, "drop": others}

    def write(self):
        Path("sites").mkdir(exist_ok=True)
        for site, rows in self.frame.groupby("site"):
            rows.drop(columns="site").to_csv(f"sites/{site}.csv", index=False)

    def run(self, model, **options):
        self.write()
        return horizontal.run(
            **{"dataset": "sites", "report": False, "progress": False} | self.options(model) | options
        )


@pytest.fixture
def cohort():
    return Cohort()
