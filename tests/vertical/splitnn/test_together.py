"""Folds that train together end as they would one at a time."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from flkit import vertical
from flkit.shared.training.accel import replay
from flkit.shared.training.accel.stack import Stack
from flkit.vertical import Spec, runner, setups
from flkit.vertical.data.folds import make_folds
from flkit.vertical.evaluation import schedule
from flkit.vertical.splitnn import loop as splitnn
from flkit.vertical.splitnn.trainer import SplitTrainer, TrainingJob
from flkit.vertical.splitnn.user_encoders import UserEncoder
from flkit.vertical.tasks import make_task

BINARY = make_task("binary", ("0", "1"))


@pytest.fixture
def stacks(monkeypatch):
    """The size of each stack that a learner makes."""
    sizes = []
    monkeypatch.setattr(
        "flkit.vertical.splitnn.learner.Stack", lambda copies: sizes.append(len(copies)) or Stack(copies)
    )
    return sizes


def both_ways(task=BINARY, encoder=None, **options):
    """Three folds with unequal rows and batches. Party a has an input more in the second."""
    rng = np.random.default_rng(0)
    spec = Spec(**{"folds": 3, "repeats": 1, "epochs": 4, "batch_size": 16} | options)
    table = rng.normal(size=(100, 7)).astype(np.float32)
    signal = table[:, 0] + table[:, 6] + rng.normal(size=100)
    labels = np.digitize(signal, [0, 1][: len(task.classes) - 1]) if task.classes else 50 + 10 * signal
    trainings = [
        TrainingJob({"a": table[:, : 3 + (fold.number == 2)] * fold.number, "b": table[:, 4:]}, fold)
        for fold in make_folds(spec, labels)
    ]
    trainer = SplitTrainer(spec, task, labels, dict.fromkeys("ab", UserEncoder.of("own", encoder)) if encoder else {})
    together = trainer.fit(trainings)
    for fit, training in zip(together, trainings, strict=True):
        (alone,) = trainer.fit([training])
        assert (fit.epoch, fit.progress.up, fit.progress.down) == (alone.epoch, alone.progress.up, alone.progress.down)
        for name, curve in alone.progress.curves.items():
            assert fit.progress.curves[name] == pytest.approx(curve, rel=1e-4)
        assert fit.predict(np.arange(100)) == pytest.approx(alone.predict(np.arange(100)), rel=1e-4, abs=1e-5)
    return together


@pytest.mark.parametrize("task", [BINARY, make_task("multiclass", ("a", "b", "c")), make_task("regression")])
def test_each_fold_stops_averages_and_drops_parties_for_itself(task, stacks):
    fits = both_ways(task, epochs=40, patience=2, lr=0.03, averaging=True, party_dropout=0.3, fusion="mean")
    assert len({fit.epoch for fit in fits}) > 1
    assert stacks == [3, 5]


def test_without_stopping_or_averages_too():
    assert [len(fit.progress.curves["test_loss"]) for fit in both_ways()] == [4] * 3


@pytest.mark.parametrize("folds", [1, 3])
def test_replayed_steps_change_no_bit(tables, compare, monkeypatch, folds):
    options = {"folds": folds, "epochs": 8, "patience": 1, "lr": 0.05, "private": True}
    recorded = []
    record = replay.record
    monkeypatch.setattr(replay, "record", lambda *given: recorded.append(1) or record(*given))
    monkeypatch.setattr(splitnn, "_MIN_STEPS_TO_RECORD", 10**9)
    plain = compare(tables, **options)
    assert not recorded
    monkeypatch.setattr(splitnn, "_MIN_STEPS_TO_RECORD", 1)
    assert compare(tables, **options).records == plain.records
    assert recorded


def test_with_the_speed_ups_off_nothing_is_stacked(stacks, monkeypatch):
    monkeypatch.setenv("FLKIT_ACCELERATE", "0")
    both_ways()
    assert stacks == []


def regularized(inputs, embedding):
    # A bias before BatchNorm has a gradient of rounding errors alone, which Adam amplifies.
    layers = nn.Linear(inputs, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, embedding)
    return nn.Sequential(*layers)


def test_an_encoder_with_dropout_and_batchnorm_is_stacked(stacks):
    both_ways(encoder=regularized, epochs=12, patience=1, lr=0.03, averaging=True)
    assert stacks == [3, 5]


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.mean() > 0 else -x)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + self.training * torch.randn_like(x))


class Projecting(nn.Linear):
    """Each copy has constants that are neither parameters nor buffers."""

    def __init__(self, inputs, embedding):
        super().__init__(inputs, embedding)
        self.scale = 1 + random.random()

    def forward(self, x):
        return super().forward(x * self.scale)


@pytest.mark.parametrize("encoder", [Branching, Noisy, Projecting])
def test_an_encoder_that_cannot_be_stacked_runs_one_at_a_time(encoder, stacks):
    both_ways(encoder=encoder)
    assert stacks == [3]  # The heads.


def test_a_whole_comparison_with_its_private_model_and_audit(tables, compare, monkeypatch, stacks):
    options = {"folds": 3, "epochs": 4, "private": True}
    together = compare(tables, **options)
    made = len(stacks)
    monkeypatch.setattr(schedule, "_MAX_GROUP_BYTES", 0)
    alone = compare(tables, **options)
    assert len(stacks) == made > 0
    for one, other in zip(together.records, alone.records, strict=True):
        assert one["bytes"] == other["bytes"]
        for name, model in one["models"].items():
            assert model["probabilities"] == pytest.approx(other["models"][name]["probabilities"], abs=1e-4)
    for name, parties in together.summary["audit"].items():
        for attack, found in parties["lab"].items():
            assert found == pytest.approx(alone.summary["audit"][name]["lab"][attack], abs=2e-3)
    assert together.contributions.to_numpy() == pytest.approx(alone.contributions.to_numpy(), abs=2e-3)


@pytest.mark.parametrize("most", [2, 20])
def test_a_group_that_was_cut_while_being_written_ends_the_same(tables, compare, monkeypatch, most):
    monkeypatch.setattr(schedule, "_MAX_GROUP_SIZE", most)
    whole = compare(tables, folds=4, workers=2)
    calls = []
    strengthen = runner.strengthen_baseline

    def cut(models):
        calls.append(strengthen(models))
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(runner, "strengthen_baseline", cut)
    with pytest.raises(KeyboardInterrupt):
        compare(tables, folds=4, out="cut")
    assert compare(tables, folds=4, out="cut").records == whole.records
    assert vertical.load("cut").summary == whole.summary


def test_groups_of_folds_are_even_and_within_the_budget(monkeypatch):
    def sizes(**options):
        cross_validation = setups.setup_pima(Spec(**options)).cross_validation
        return [len(group) for group in schedule.group_folds(cross_validation, cross_validation.folds())]

    assert sizes() == sizes(workers=7) == [20]
    assert sizes(repeats=5) == [13, 12]
    assert sizes(encoder_sizes="2048,2048", repeats=1) == [1] * 5
