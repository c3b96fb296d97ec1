import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch import nn

from flkit.datasets.pima import standardized
from flkit.shared.training.isolation import seeded
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.vertical import Spec
from flkit.vertical.data.folds import make_folds
from flkit.vertical.data.inputs import prepare_inputs
from flkit.vertical.splitnn.head import Head, PartyDropout
from flkit.vertical.splitnn.learner import SINGLE_TRAINING
from flkit.vertical.splitnn.networks import HeadNetwork
from flkit.vertical.splitnn.party import EncoderSetup, Party
from flkit.vertical.splitnn.steps import split_step
from flkit.vertical.splitnn.trainer import SplitTrainer, TrainingJob
from flkit.vertical.tasks import make_task

ROWS = np.arange(20)
UNIT_STEP = OptimizerConfig("sgd", 1.0)
BINARY = make_task("binary", ("0", "1"))


@pytest.fixture
def table():
    return np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)


@pytest.mark.parametrize(
    ("fusion", "join"),
    [("concat", lambda a, b: torch.cat([a, b], 1)), ("sum", torch.add), ("mean", lambda a, b: (a + b) / 2)],
)
def test_splitnn_s_gradients_are_those_of_the_joined_network(table, fusion, join):
    with seeded(0):
        last = nn.Linear(8 if fusion == "concat" else 4, 1)
        split = nn.ModuleList([nn.Sequential(nn.Linear(2, 4), nn.Tanh()), nn.Linear(3, 4), last])
    joined = copy.deepcopy(split)
    labels = ROWS % 2
    parties = [
        Party([[part]], UNIT_STEP)
        for part in (EncoderSetup(table[:, :2], split[0]), EncoderSetup(table[:, 2:], split[1]))
    ]
    head = Head([HeadNetwork(fusion, split[2])], UNIT_STEP, [BINARY], training_labels=labels, true_labels=labels)
    traffic = split_step(parties, head, SINGLE_TRAINING, torch.arange(20)[None])

    x = torch.tensor(table)
    logits = joined[2](join(joined[0](x[:, :2]), joined[1](x[:, 2:])))
    nn.functional.binary_cross_entropy_with_logits(logits[:, 0], torch.tensor(labels).float()).backward()
    for after, before in zip(split.parameters(), joined.parameters(), strict=True):
        torch.testing.assert_close(before - after, before.grad)
    assert traffic.embeddings.nbytes == traffic.gradients.nbytes == 20 * 8 * 4


def test_what_crosses_and_what_stops_training_are_blind_to_the_true_labels(table):
    def exchange(true_labels):
        with seeded(0):
            party = Party([[EncoderSetup(table, nn.Linear(5, 2))]], UNIT_STEP)
            top = HeadNetwork("concat", nn.Linear(2, 1))
        head = Head([top], UNIT_STEP, [BINARY], training_labels=ROWS % 2, true_labels=true_labels)
        party.announce(SINGLE_TRAINING, rows := torch.arange(20)[None])
        embedding = party.forward()
        return (
            embedding,
            head.learn(SINGLE_TRAINING, rows, embedding, None)[1],
            head.validation_loss(SINGLE_TRAINING, rows, embedding),
        )

    one = exchange(ROWS % 2)
    other = exchange(ROWS > 3)
    assert not any(tensor.requires_grad for tensor in one[:2])
    assert torch.equal(one[1], other[1])
    assert one[2] == other[2]


def test_preprocessing_is_fitted_on_training_rows():
    column = pd.DataFrame({"x": [1.0, 3.0, np.nan, 4.0, np.nan]})
    assert standardized(column, np.arange(3))[:, 0] == pytest.approx(np.array([-1, 1, 0, 2, 0]) * 1.5**0.5)
    assert prepare_inputs(column, np.arange(3))[:, 0].tolist() == [-1, 1, 0, 2, 0]


@pytest.mark.parametrize("patience", [0, 2])
def test_held_out_rows_reach_neither_training_nor_the_choice_of_the_epoch(table, patience):
    spec = Spec(epochs=8, batch_size=4, patience=patience)
    labels = ROWS % 2
    fold = make_folds(spec, labels)[0]
    other_table = table.copy()
    other_labels = labels.copy()
    other_table[fold.test] = 99
    other_labels[fold.test] = 1 - labels[fold.test]
    (one,) = SplitTrainer(spec, BINARY, labels, {}).fit([TrainingJob({"a": table}, fold)])
    (other,) = SplitTrainer(spec, BINARY, other_labels, {}).fit([TrainingJob({"a": other_table}, fold)])
    assert one.epoch == other.epoch
    assert one.progress.curves | {"test_loss": None} == other.progress.curves | {"test_loss": None}


def test_early_stopping_returns_to_the_best_validation_epoch():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(100, 20)).astype(np.float32)
    labels = rng.integers(2, size=100)
    spec = Spec(epochs=50, batch_size=8, patience=3, lr=0.02, averaging=True)
    fold = make_folds(spec, labels)[0]
    (fit,) = SplitTrainer(spec, BINARY, labels, {}).fit([TrainingJob({"a": table}, fold)])
    losses = fit.progress.curves["validation_loss"]
    assert len(losses) == fit.epoch + 3 < 50
    assert metrics.log_loss(labels[fold.validation], fit.predict(fold.validation)) == pytest.approx(min(losses))


def test_folds_come_from_the_seed_alone_and_hold_each_row_out_once_a_repeat():
    def folds(labels, seed=0):
        made = make_folds(Spec(seed=seed, patience=1), labels)
        return [(fold.train.tolist(), fold.validation.tolist(), fold.test.tolist()) for fold in made]

    assert folds(ROWS % 2) == folds(ROWS > 3) != folds(ROWS % 2, seed=1)
    assert all(sorted(train + validation + test) == ROWS.tolist() for train, validation, test in folds(ROWS % 2))
    assert np.bincount(np.concatenate([test for *_, test in folds(ROWS % 2)])).tolist() == [4] * 20


def test_party_dropout_leaves_someone_and_favours_no_one():
    present = PartyDropout(0.3, 4, [np.random.default_rng(0)]).draw(SINGLE_TRAINING, 30_000)[0].numpy()
    assert np.bincount(present.sum(axis=1).astype(int)) / 30_000 == pytest.approx([0, 0.1, 0.1, 0.1, 0.7], abs=0.01)
    assert present.mean(axis=0) == pytest.approx([0.85] * 4, abs=0.01)


def test_an_absent_party_has_no_say_and_is_left_out_of_the_mean():
    embeddings = torch.tensor([[[1.0], [3.0], [99.0]]])
    assert HeadNetwork("mean", nn.Identity())(embeddings, torch.tensor([[1.0, 1, 0]])).item() == 2
