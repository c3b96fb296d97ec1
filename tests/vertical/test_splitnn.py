import copy

import numpy as np
import pytest
import torch
from torch import nn

from flkit.shared.isolation import repeatable
from flkit.shared.optimizer import Descent
from flkit.vertical import Spec
from flkit.vertical.folds import make_folds
from flkit.vertical.head import Head
from flkit.vertical.party import Party
from flkit.vertical.splitnn import fit, step

ROWS, UNIT_STEP = np.arange(20), Descent("sgd", 1.0)


@pytest.fixture
def table():
    return np.random.default_rng(0).normal(size=(20, 5))


def test_splitnn_s_gradients_are_those_of_the_joined_network(table):
    with repeatable(0):
        split = nn.ModuleList([nn.Sequential(nn.Linear(2, 3), nn.Tanh()), nn.Linear(3, 4), nn.Linear(7, 1)])
    joined, labels = copy.deepcopy(split), ROWS % 2
    parties = [Party(table[:, :2], ROWS, split[0], UNIT_STEP), Party(table[:, 2:], ROWS, split[1], UNIT_STEP)]
    _, up, down = step(parties, Head(split[2], UNIT_STEP, training_labels=labels, true_labels=labels), torch.arange(20))

    x = torch.tensor((table - table.mean(0)) / table.std(0), dtype=torch.float32)
    logits = joined[2](torch.cat([joined[0](x[:, :2]), joined[1](x[:, 2:])], 1))
    nn.functional.binary_cross_entropy_with_logits(logits[:, 0], torch.tensor(labels).float()).backward()
    for after, before in zip(split.parameters(), joined.parameters(), strict=True):
        torch.testing.assert_close(before - after, before.grad)
    assert up == down == 20 * 7 * 4


def test_what_crosses_is_detached_and_blind_to_the_true_labels(table):
    def exchange(true_labels):
        with repeatable(0):
            party = Party(table, ROWS, nn.Linear(5, 2), UNIT_STEP)
            head = Head(nn.Linear(2, 1), UNIT_STEP, training_labels=ROWS % 2, true_labels=true_labels)
        embedding = party.forward(torch.arange(20))
        return embedding, head.learn(torch.arange(20), [embedding])[1][0]

    assert not any(tensor.requires_grad for tensor in exchange(ROWS % 2))
    assert torch.equal(exchange(ROWS % 2)[1], exchange(ROWS > 3)[1])


def test_imputation_and_scaling_are_fitted_on_training_rows():
    column = np.array([[1.0], [3.0], [np.nan], [1000.0], [np.nan]])
    imputer, scaler = Party(column, np.arange(3), nn.Linear(1, 1), UNIT_STEP).preprocessing
    assert (imputer.statistics_[0], scaler.mean_[0]) == (2, 2)


def test_held_out_rows_do_not_reach_training(table):
    spec, labels = Spec(epochs=3, batch_size=4), ROWS % 2
    fold = make_folds(spec, labels)[0]
    other_table, other_labels = table.copy(), labels.copy()
    other_table[fold.test], other_labels[fold.test] = 99, 1 - labels[fold.test]
    assert fit(spec, [table], labels, fold).train_loss == fit(spec, [other_table], other_labels, fold).train_loss


def test_folds_come_from_the_seed_alone_and_hold_each_row_out_once_a_repeat():
    def held_out(labels, seed=0):
        return [fold.test.tolist() for fold in make_folds(Spec(seed=seed), labels)]

    assert held_out(ROWS % 2) == held_out(ROWS > 3) != held_out(ROWS % 2, seed=1)
    assert np.bincount(np.concatenate(held_out(ROWS % 2))).tolist() == [4] * 20
