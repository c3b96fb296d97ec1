"""Randomized response, and the audit of what still leaks."""

import math

import numpy as np
import pandas as pd
import pytest

from flkit.vertical import Spec
from flkit.vertical.evaluation.comparison import WorkItem
from flkit.vertical.privacy.audit import label_recovery_scores, rebuild_scores
from flkit.vertical.privacy.response import randomized_response
from flkit.vertical.setups import setup_pima
from flkit.vertical.tasks import make_task

BINARY = make_task("binary", ("no", "yes"))
EVENLY = (np.arange(100_000) + 0.5) / 100_000
LABELS = np.arange(2000) % 2


@pytest.mark.parametrize("classes", [2, 5])
def test_the_true_class_is_e_to_the_epsilon_times_as_likely_as_each_other(classes):
    task = make_task("multiclass", tuple("abcde"[:classes]))
    counts = np.bincount(randomized_response(task, np.ones(len(EVENLY), int), 1.5, None, EVENLY))
    assert counts[1] / np.delete(counts, 1) == pytest.approx([math.exp(1.5)] * (classes - 1), rel=1e-3)


def test_a_noised_number_is_unbiased_within_the_bounds_and_says_no_more_beyond_them():
    low, inside, high, beyond = (
        randomized_response(make_task("regression"), np.full(len(EVENLY), label), 1, (10, 30), EVENLY)
        for label in (10, 14, 30, 1e9)
    )
    assert inside.mean() == pytest.approx(14, abs=0.01)
    assert len({*low, *inside, *high}) == 2
    assert (high > 20).mean() / (low > 20).mean() == pytest.approx(math.e, rel=1e-3)
    assert np.array_equal(high, beyond)


def test_the_attacks_find_what_is_there_and_nothing_else():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 30))
    columns = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["sent", "kept"])
    assert list(label_recovery_scores(noise, noise, BINARY, LABELS).values()) == pytest.approx([0.5] * 3, abs=0.05)
    views = np.hstack([columns[["sent"]].to_numpy() * rng.normal(size=3), noise[:, :2]])
    assert rebuild_scores(views, columns) == pytest.approx({"sent": 1, "kept": 0}, abs=0.01)


@pytest.mark.parametrize(("epochs", "keys"), [(5, 10), (100, 3)])
def test_gradients_give_labels_away_unless_they_are_protected(epochs, keys):
    def recovery(seed, name):
        cross_validation = setup_pima(Spec(seed=seed, epochs=epochs)).cross_validation
        audit = cross_validation(WorkItem(cross_validation.folds()[:1], [name]))[0]["models"][name]["audit"]
        return max(party["labels"]["gradients"] for party in audit.values())

    assert recovery(0, "split") > 0.98
    assert 0.65 < np.mean([recovery(seed, "split_private") for seed in range(keys)]) <= 0.76


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_labels_are_protected_and_audited_too(tables, compare, task):
    sugar = tables["lab"]["sugar"]
    tables["clinic"]["outcome"] = sugar if task == "regression" else pd.qcut(sugar, 3, ["a", "b", "c"])
    result = compare(tables, private=True, epochs=5)
    plain, private = (
        result.summary["audit"][name]["lab"]["labels"]["gradients"] for name in ("split", "split_private")
    )
    assert private < plain - 0.15
    assert result.table[result.headline]["split_private"] > 0.85
    assert list(result.summary["audit"]["split"]) == ["lab"]
