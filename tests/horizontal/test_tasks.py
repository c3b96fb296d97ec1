"""Regression, multi-label and survival, through the whole of a horizontal run."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from sklearn import metrics
from torch import nn

from flkit import horizontal
from flkit.horizontal.deploy.reply_checks import check_scores
from flkit.horizontal.strategies.registry import BUILT_IN
from flkit.shared.tasks.survival import Survival

COLUMNS = {"days", "months", "died", "cough", "fever"}
LABELS = {
    "classification": {"label": "cough"},
    "regression": {"label": "days"},
    "multilabel": {"label": "cough,fever"},
    "survival": {"label": "died", "time": "months"},
}
NEW_TASKS = ["regression", "multilabel", "survival"]


def cohort(seed, size=450):
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(size=(2, size))
    months = rng.exponential(20 * np.exp(-1.5 * age))
    ends = rng.uniform(0, 60, size)
    return pd.DataFrame(
        {
            "site": np.array(["east", "north", "south"])[np.arange(size) % 3],
            "age": 60 + 10 * age,
            "dose": dose,
            "days": 1000 + 30 * age + rng.normal(0, 10, size),
            "months": np.minimum(months, ends),
            "died": (months <= ends).astype(int),
            "cough": (rng.normal(age, 0.7) > 0).astype(int),
            "fever": (rng.normal(dose, 0.7) > 0.5).astype(int),
        }
    )


def options_for(task, frame=None):
    labels = LABELS[task]
    unused = COLUMNS - set(",".join(labels.values()).split(","))
    (cohort(0) if frame is None else frame).drop(columns=list(unused)).to_csv("t.csv", index=False)
    return {"dataset": "t.csv", "client_column": "site", **labels}


def small(shape, n_outputs, end=nn.Identity):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Tanh(), nn.Linear(8, n_outputs), end())


def test_regression_predicts_in_the_labels_units(run):
    result = run(
        **options_for("regression"), model=small, optimizer="sgd", lr=0.05, local_epochs=4, rounds=8, report=True
    )
    new = cohort(1)
    predictions = horizontal.predict(result.folder, new, model=small)["prediction"]
    best_possible = metrics.r2_score(new["days"], 1000 + 3 * (new["age"] - 60))
    assert metrics.r2_score(new["days"], predictions) == pytest.approx(best_possible, abs=0.03)
    assert result.summary["test"]["rmse"] == pytest.approx(10, rel=0.2)
    assert "accuracy" not in (result.folder / "report.md").read_text(encoding="utf-8").lower()


def test_each_of_several_labels_gets_its_probability(run):
    result = run(**options_for("multilabel"), model=small, lr=0.03, rounds=8)
    new = cohort(1)
    predictions = result.predict(new)
    for label in ("cough", "fever"):
        assert metrics.roc_auc_score(new[label], predictions[f"probability_{label}"]) > 0.85
        assert predictions[f"prediction_{label}"].eq(predictions[f"probability_{label}"] >= 0.5).all()
    assert list(result.summary["curves"]["labels"]) == ["cough", "fever"]


def test_a_higher_risk_score_means_an_earlier_event(run):
    result = run(**options_for("survival"), model=small, lr=0.03, rounds=8, report=True)
    new = cohort(1)
    best_possible = concordance_index(new["months"], -new["age"], new["died"])
    found = concordance_index(new["months"], -result.predict(new)["prediction"], new["died"])
    assert found == pytest.approx(best_possible, abs=0.02)
    assert result.summary["test"]["c_index"] == pytest.approx(best_possible, abs=0.06)
    curves = result.summary["curves"]["kaplan_meier"]
    assert curves["high"]["events"] / curves["high"]["rows"] > 2 * curves["low"]["events"] / curves["low"]["rows"]


@pytest.mark.parametrize("task", NEW_TASKS)
def test_the_fast_step_equals_a_plain_one_though_batches_are_padded_and_stacked(run, task):
    class Plain(horizontal.Strategy):
        def loss(self, client, inputs, targets):
            return super().loss(client, inputs, targets)

    options = options_for(task) | {"model": small, "optimizer": "sgd", "batch_size": 16}
    fast, plain = (run(**options, strategy=strategy) for strategy in ("fedavg", Plain))
    assert fast.summary["plan"]["replay"]
    assert fast.summary["plan"]["stack"] > 1
    assert fast.history["validation_loss"].tolist() == pytest.approx(plain.history["validation_loss"].tolist(), 1e-5)


@pytest.mark.parametrize(("number", "strategy"), list(enumerate(BUILT_IN)))
def test_every_strategy_learns_without_classes_or_refuses_by_name(run, number, strategy):
    def normalized(shape, n_outputs):
        return nn.Sequential(nn.BatchNorm1d(shape[0]), *small(shape, n_outputs))

    model = normalized if strategy == "fedbn" else small
    options = options_for(NEW_TASKS[number % 3]) | {"model": model, "optimizer": "sgd", "lr": 0.05}
    if BUILT_IN[strategy].needs_classes:
        with pytest.raises(horizontal.InputError, match=f"{strategy} needs one class for each row"):
            run(**options, strategy=strategy)
        return
    losses = run(**options, strategy=strategy).history["validation_loss"]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("regression", {"remedy": "logit-adjustment"}, "--remedy logit-adjustment needs one class"),
        ("multilabel", {"select_by": "accuracy"}, "--select-by accuracy needs one class"),
        ("survival", {"batch_size": 1}, "Raise --batch-size"),
        ("regression", {"model": partial(small, end=nn.ReLU)}, "never negative, from its last layer, ReLU"),
        ("survival", {"model": partial(small, end=nn.Softplus)}, "never negative"),
        ("multilabel", {"model": partial(small, end=nn.Sigmoid)}, "Remove its last sigmoid"),
    ],
)
def test_what_would_be_wrong_for_the_task_is_refused(run, task, options, message):
    with pytest.raises(horizontal.InputError, match=message):
        run(**options_for(task) | options)


def test_a_partition_skews_tenths_of_a_regression_label_and_says_so():
    options = options_for("regression") | {"client_column": None, "clients": 3, "report": False}
    skewed = horizontal.partition(**options, alpha=0.1)
    assert skewed.counts.sum().tolist() == pytest.approx([27] * 10, abs=1)
    assert skewed.summary["skew"]["hd"] > 3 * horizontal.partition(**options, partition="iid").summary["skew"]["hd"]
    assert "The task is regression" in repr(skewed)


def test_a_table_is_selected_by_its_loss_and_that_is_another_run_than_by_accuracy(run):
    options = options_for("classification") | {"model": small, "lr": 0.1, "rounds": 8}
    result = run(**options, out="kept")
    assert result.summary["best_round"] == result.history["validation_loss"][1:].idxmin()
    assert {"auc", "brier", "calibration_slope", "sensitivity", "specificity"} <= result.summary["test"].keys()
    with pytest.raises(horizontal.InputError, match="select_by"):
        run(**options, out="kept", select_by="accuracy")
    stopped = run(**options | {"rounds": 50}, patience=2).summary
    assert stopped["rounds_run"] == stopped["best_round"] + 2


def test_a_table_run_of_the_first_release_says_that_it_was_selected_by_accuracy(capsys):
    shutil.copytree(Path(__file__).parents[1] / "stored/set-1/table", "table")
    shutil.copy(Path(__file__).parents[1] / "stored/set-1/patients.csv", ".")
    options = {"dataset": "patients.csv", "label": "ill", "client_column": "site", "model": "mlp", "rounds": 2}
    options |= {"shapley": True, "precision": "fp32", "device": "cpu", "report": False, "workers": 1}
    assert "best by validation accuracy" in repr(horizontal.run(**options, out="table"))
    assert "Tables are now selected by their loss" in capsys.readouterr().err
    with pytest.raises(horizontal.InputError, match="holds another run: select_by"):
        horizontal.run(**options, out="table", select_by="loss")


def test_a_server_refuses_sums_that_are_not_those_of_its_task():
    task = Survival(horizon=100)
    sums = task.metric_sums(np.zeros((3, 1)), np.ones((3, 2)))
    counts = np.array([[0, 9], [0, 3], [0, 4]])
    check_scores(task, sums, counts, "validation")
    histogram = sums.histograms["follow_up"]
    for flawed in (replace(histogram, shape=(2**40,)), replace(histogram, counts=-histogram.counts)):
        with pytest.raises(ValueError, match="histogram is out of range"):
            check_scores(task, replace(sums, histograms={"follow_up": flawed}), counts, "validation")
    with pytest.raises(ValueError, match="other statistics"):
        check_scores(task, replace(sums, histograms={}), counts, "validation")


def test_a_round_is_not_selected_because_the_hardest_site_was_away(run):
    frame = cohort(0)
    frame["days"] += (frame["site"] == "east") * np.random.default_rng(0).normal(0, 60, len(frame))
    options = options_for("regression", frame) | {"model": small, "available": "0:3-", "lr": 0.02, "rounds": 8}
    result = run(**options)
    assert result.history["validation_loss"].idxmin() <= 2
    assert result.summary["best_round"] > 2
    run(**options | {"rounds": 1}, out="resumed")
    assert run(**options, out="resumed").summary["history"] == result.summary["history"]


def test_a_study_tunes_and_compares_by_the_metrics_of_its_task():
    Path("s.toml").write_text(
        "seeds = [0, 1]\nbase.rounds = 2\naxes.strategy = ['local', 'fedavg']\n"
        "[[tune]]\nwhere.strategy = 'fedavg'\ngrid.lr = [1e-6, 0.03]\n"
    )
    options = options_for("regression") | {"model": small, "workers": 1, "progress": False}
    study = horizontal.study("s.toml", **options)
    assert study.tuning.query("chosen")["values"].tolist() == ["lr=0.03"]
    assert study.table.set_index("strategy")["test_r2"]["fedavg"] > 0.3
    assert "fedavg − local" in (study.folder / "report.md").read_text(encoding="utf-8")
    Path("s.toml").write_text("analysis = 'stopping'\naxes.patience = [1, 2]\n")
    with pytest.raises(horizontal.InputError, match="stopping analysis compares accuracies"):
        horizontal.study("s.toml", **options)
