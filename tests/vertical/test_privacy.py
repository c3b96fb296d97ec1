"""Randomized response and its ledger, the intersection, and the audit."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit.vertical import InputError, Spec
from flkit.vertical.privacy.audit import rebuilt, recovered
from flkit.vertical.privacy.ledger import Ledger
from flkit.vertical.privacy.response import respond
from flkit.vertical.setups import on_pima
from flkit.vertical.target import Target

BINARY = Target("binary", ("no", "yes"))
EVENLY = (np.arange(100_000) + 0.5) / 100_000
IDS = [f"patient-{number}" for number in range(2000)]
LABELS = np.arange(2000) % 2


@pytest.mark.parametrize("classes", [2, 5])
def test_the_true_class_is_e_to_the_epsilon_times_as_likely_as_each_other(classes):
    target = Target("multiclass", tuple("abcde"[:classes]))
    counts = np.bincount(respond(target, np.ones(len(EVENLY), int), 1.5, None, EVENLY))
    assert counts[1] / np.delete(counts, 1) == pytest.approx([math.exp(1.5)] * (classes - 1), rel=1e-3)


def test_a_noised_number_is_unbiased_within_the_bounds_and_says_no_more_beyond_them():
    low, inside, high, beyond = (
        respond(Target("regression"), np.full(len(EVENLY), label), 1, (10, 30), EVENLY) for label in (10, 14, 30, 1e9)
    )
    assert inside.mean() == pytest.approx(14, abs=0.01)
    assert len({*low, *inside, *high}) == 2
    assert (high > 20).mean() / (low > 20).mean() == pytest.approx(math.e, rel=1e-3)
    assert np.array_equal(high, beyond)


def test_a_patient_s_noise_is_drawn_once_and_other_columns_spend_more():
    def draw(column="outcome", rows=slice(None), labels=LABELS, epsilon=1.0, folder=None):
        return Ledger(folder).draw(column, IDS[rows], BINARY, labels[rows], epsilon, None)

    first = draw(rows=slice(1500))
    more = draw("Outcome", slice(None, None, -1))
    assert np.array_equal(more.labels[::-1][:1500], first.labels)
    assert (more.new, more.total) == (500, 1)
    assert (more.labels[::-1] == LABELS).mean() == pytest.approx(math.e / (1 + math.e), abs=0.06)
    corrected = draw(labels=np.where(np.arange(2000) < 100, 1, LABELS))
    assert (corrected.labels.tolist(), corrected.changed, corrected.total) == (more.labels[::-1].tolist(), 50, 1)
    assert [draw(epsilon=0.5).total, draw("death").total, draw(labels=1 - LABELS).total, draw().total] == [
        1.5,
        2.5,
        3.5,
        3.5,
    ]
    assert not np.array_equal(draw("death").labels, draw().labels)
    assert not np.array_equal(draw(folder=Path("another key")).labels, draw().labels)
    assert Ledger(None).draw("death", ["someone else"], BINARY, LABELS[:1], 1.0, None).total == 1


def test_the_ledger_is_its_owner_s_alone_and_names_no_patient(monkeypatch, tmp_path):
    monkeypatch.delenv("FLKIT_LEDGER")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    ledger = Ledger(None)
    ledger.draw("outcome", IDS, BINARY, LABELS, 1.0, None)
    assert ledger.path.is_relative_to(tmp_path)
    assert not any(path.stat().st_mode & 0o077 for path in (ledger.path, *ledger.path.iterdir()))
    assert not any(b"patient-" in path.read_bytes() for path in ledger.path.iterdir())
    key = (ledger.path / "key").read_bytes()
    (ledger.path / "key").write_bytes(key[::-1])
    with pytest.raises(InputError, match="key is damaged"):
        Ledger(None)
    (ledger.path / "key").write_bytes(key)
    (ledger.path / "ledger.json").unlink()
    with pytest.raises(InputError, match="has draws but no ledger"):
        Ledger(None)
    (ledger.path / "key").unlink()
    with pytest.raises(InputError, match="no ledger's key"):
        Ledger(None)


def test_the_attacks_find_what_is_there_and_nothing_else():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 30))
    columns = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["sent", "kept"])
    assert list(recovered(noise, noise, BINARY, LABELS).values()) == pytest.approx([0.5] * 3, abs=0.05)
    views = np.hstack([columns[["sent"]].to_numpy() * rng.normal(size=3), noise[:, :2]])
    assert rebuilt(views, columns) == pytest.approx({"sent": 1, "kept": 0}, abs=0.01)


@pytest.mark.parametrize(("epochs", "keys"), [(5, 10), (100, 3)])
def test_gradients_give_labels_away_unless_they_are_protected(epochs, keys):
    def recovery(seed, name):
        contest = on_pima(Spec(seed=seed, epochs=epochs)).contest
        audit = contest((contest.folds()[:1], [name]))[0]["models"][name]["audit"]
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


def test_the_draw_that_covers_most_of_the_patients_is_reused():
    def draw(rows, labels):
        return Ledger(None).draw("outcome", IDS[rows], BINARY, labels[rows], 1.0, None)

    changed = np.where(np.arange(2000) < 300, 1 - LABELS, LABELS)
    _ = draw(slice(1000), LABELS)
    both = draw(slice(None), changed)
    rest = draw(slice(1000, None), changed)
    assert (both.total, rest.new, rest.total) == (2, 0, 1)
    assert np.array_equal(rest.labels, both.labels[1000:])


def test_another_rare_outcome_under_the_same_name_is_drawn_anew():
    one, other = (np.random.default_rng(0).random((2, 2000)) < 0.04).astype(int)
    corrected = np.where(np.arange(2000) < 10, 1, one)
    draws = [Ledger(None).draw("outcome", IDS, BINARY, labels, 1.0, None) for labels in (one, corrected, other)]
    assert [(draw.new, draw.total) for draw in draws] == [(2000, 1), (0, 1), (2000, 2)]
