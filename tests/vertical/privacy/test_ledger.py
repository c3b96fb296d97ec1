"""The ledger keeps each patient's noised label, and counts the ε that was spent."""

import math
from pathlib import Path

import numpy as np
import pytest

from flkit.shared.tasks.binary import BinaryClassification
from flkit.vertical import InputError
from flkit.vertical.privacy.ledger import Ledger

BINARY = BinaryClassification(("no", "yes"))
IDS = [f"patient-{number}" for number in range(2000)]
LABELS = np.arange(2000) % 2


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
