"""The default for tables: as good as pooled regression, calibrated, and able to learn an interaction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from flkit import horizontal
from flkit.datasets.loading import load_chosen
from flkit.datasets.spec import DataSpec

QUIETLY = {"report": False, "progress": False, "workers": 1}


def patients(n, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 4)).round(3), columns=list("abcd"))


def federate(outcome, sizes=(900, 500, 200), **options):
    """Train on sites whose label is `outcome(rows, rng)`."""
    Path("sites").mkdir(exist_ok=True)
    for site, n in enumerate(sizes):
        rows = patients(n, site)
        rows.assign(y=outcome(rows, np.random.default_rng(100 + site))).to_csv(f"sites/{site}.csv", index=False)
    return horizontal.run(dataset="sites", label="y", **QUIETLY | options)


def events(risk):
    return lambda rows, rng: (rng.random(len(rows)) < risk(rows)).astype(int)


def test_a_rare_outcome_gets_the_risks_of_pooled_logistic_regression():
    run = federate(events(lambda rows: expit(-4.5 + rows["a"] - 0.6 * rows["b"])), sizes=(2500, 1500, 400))
    data = load_chosen(DataSpec(dataset="sites", label="y"))
    train = data.rows["train"]
    pooled = LogisticRegression().fit(data.x[train], data.y[train]).predict_proba(data.x)[:, 1]
    federated = data.task.predict(run.model(torch.from_numpy(data.x)).detach())[:, 1]
    assert data.y.mean() < 0.025
    assert federated.mean() == pytest.approx(pooled.mean(), rel=0.15)
    assert np.corrcoef(logit(federated), logit(pooled))[0, 1] > 0.97
    assert np.polyfit(logit(federated), logit(pooled), 1)[0] == pytest.approx(1, abs=0.2)


def test_an_interaction_is_learned():
    outcome = events(lambda rows: expit(2 * rows["a"] * rows["b"]))
    new = patients(3000, 9)
    predicted = federate(outcome).predict(new)["probability_1"]
    assert roc_auc_score(outcome(new, np.random.default_rng(0)), predicted) > 0.76  # A linear model has 0.5.


def test_a_linear_amount_is_fitted_as_closely_as_by_least_squares():
    def mean(rows):
        return 50 + 3 * rows["a"] - 2 * rows["c"]

    run = federate(lambda rows, rng: mean(rows) + 3 * rng.normal(size=len(rows)))
    new = patients(2000, 9)
    assert r2_score(mean(new), run.predict(new)["prediction"]) > 0.985


def test_a_users_options_stand_and_mlp_keeps_the_usual_ones():
    outcome = events(lambda rows: expit(rows["a"]))

    def training(**options):
        spec = federate(outcome, sizes=(60, 60), rounds=1, **options).summary["spec"]
        return [spec[name] for name in ("model", "lr", "adam_eps", "lr_schedule", "local_epochs", "batch_size")]

    assert training() == ["tabular", 0.2, 0.3, "exp:0.93", None, 256]
    assert training(lr=0.01, local_epochs=2) == ["tabular", 0.01, 1e-8, "constant", 2, 32]
    assert training(model="mlp") == ["mlp", 0.001, 1e-8, "constant", 1, 32]


def test_the_learning_rate_falls_by_the_factor_after_each_round():
    rates = []

    class Recording(horizontal.Strategy):
        def after_training(self, client):
            rates.append(client.optimizer_config.lr)

    options = {"dataset": "digits", "clients": 1, "optimizer": "sgd", "lr": 0.1, "local_steps": 1, **QUIETLY}
    horizontal.run(**options, strategy=Recording, rounds=3, lr_schedule="exp:0.5")
    assert rates == [0.1, 0.05, 0.025]
    with pytest.raises(horizontal.InputError, match=r"exp:0\.99"):
        horizontal.run(**options, lr_schedule="exp:2")
