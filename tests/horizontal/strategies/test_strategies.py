from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from flkit.datasets import loading as images
from flkit.horizontal import InputError
from flkit.horizontal.strategies.registry import STRATEGIES
from flkit.horizontal.strategies.server import Server, Updates, WeightLayout
from flkit.shared.tasks.metrics import MetricSums
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.shared.training.stopping import EarlyStopping, StoppingRule


def aggregate(strategy, weights, state, sent, *, number=1, n_rows=4):
    """One aggregation of `sent`, which has each client's weights, extras, rows and weight in the mean."""
    layout = WeightLayout(["weight"], [name for name in weights if name != "weight"])
    server = Server(layout, weights, state, round_=number, aggregation=number, n_clients=len(sent), n_rows=n_rows)
    updates = Updates(layout, keep_each=strategy.needs_each_update)
    for client, update in enumerate(sent):
        updates.add(client, *update, MetricSums(2))
    return updates.completed(strategy.aggregate(server, updates), weights), server.state_to_save()


def aggregate_three_rounds(name, param):
    weights = {"weight": np.float32([1, 2]), "buffer": np.float32([1, 2])}
    state = {}
    for number in (1, 2, 3):
        sent = [
            ({key: w + np.float32(step) for key, w in weights.items()}, {}, rows, rows)
            for rows, step in ((1, [0.1, -0.2]), (3, [0.3, 0.2]))
        ]
        weights, state = aggregate(STRATEGIES[name](**param), weights, state, sent, number=number)
    return weights


def test_scaffold_s_server_takes_eta_times_the_mean_update():
    sent = [
        ({"weight": np.array([moved])}, {"weight": np.array([change])}, size, size)
        for size, moved, change in ((1, 5.0, 8.0), (3, 1.0, 0.0))
    ]
    weights, state = aggregate(STRATEGIES["scaffold"](eta=0.5), {"weight": np.array([1.0])}, {}, sent, n_rows=8)
    assert (weights["weight"].item(), state["control"]["weight"].item()) == (1.5, 1.0)


@pytest.mark.parametrize(
    ("strategy", "param", "expected"),
    [
        ("fedavg", {}, [1.75, 2.3]),
        ("fedavgm", {"beta": 0.9}, [2.4025, 2.561]),
        ("fedavgm", {"beta": 0, "eta": 2}, [2.5, 2.6]),
        ("fedadam", {"eta": 0.1, "tau": 0.001}, [1.243389, 2.233267]),
        ("fedadagrad", {"eta": 0.1, "tau": 1e-9}, np.add([1, 2], 0.1 * (1 + 2**-0.5 + 3**-0.5)).tolist()),
        ("fedyogi", {"eta": 0.1, "tau": 1e-9}, np.add([1, 2], 0.1 * (1 + 1.9 / 2**0.5 + 2.71 / 3**0.5)).tolist()),
    ],
)
def test_server_rules_move_weights_and_only_average_buffers(strategy, param, expected):
    weights = aggregate_three_rounds(strategy, param)
    assert weights["weight"].tolist() == pytest.approx(expected, abs=1e-5)
    assert weights["buffer"].tolist() == pytest.approx([1.75, 2.3], abs=1e-5)
    assert weights["weight"].dtype == np.float32


def test_a_full_batch_sgd_round_of_fedavg_is_one_centralized_step(run):
    options = {"rounds": 1, "optimizer": "sgd", "lr": 1.0, "batch_size": 2000}
    federated = run(alpha=0.1, **options)
    centralized = run(strategy="centralized", **options)
    torch.testing.assert_close(federated.model.state_dict(), centralized.model.state_dict(), rtol=0, atol=1e-6)
    assert federated.history["validation_loss"][1] < federated.history["validation_loss"][0] - 0.01


@pytest.mark.parametrize(
    ("strategy", "neutral"), [("fedprox", {"mu": 0}), ("fedavgm", {"beta": 0}), ("fedper", {"personal_layers": 0})]
)
def test_a_strategy_with_its_idea_switched_off_is_fedavg(run, strategy, neutral):
    fedavg = run(select="last").summary["weights_sha256"]
    assert run(strategy=strategy, param=neutral, select="last").summary["weights_sha256"] == fedavg
    assert run(strategy=strategy, select="last").summary["weights_sha256"] != fedavg


@pytest.mark.parametrize(("strategy", "param"), [("fedavgm", {"beta": 0.9}), ("fedadam", {})])
def test_server_optimizers_stay_finite_on_the_batchnorm_cnn(run, strategy, param):
    state = run(strategy=strategy, param=param, model="cifar100-cnn", rounds=4, select="last").model.state_dict()
    assert all(tensor.isfinite().all() for tensor in state.values())
    assert all(tensor.min() > 0 for name, tensor in state.items() if name.endswith(("running_var", "tracked")))


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, 6 * 55_210),
        ({"strategy": "fedadam"}, 6 * 55_210),
        ({"clients": 10, "fraction": 0.3}, 6 * 55_210),
        ({"strategy": "fedper"}, 6 * (55_210 - 2010)),
        ({"strategy": "fedper", "param": {"personal_layers": "linear1, linear3"}}, 6 * 40_200),
        ({"strategy": "scaffold", "optimizer": "sgd"}, 2 * 6 * 55_210),
        ({"strategy": "centralized"}, 0),
        ({"strategy": "local"}, 0),
    ],
)
def test_bytes_are_what_is_exchanged(run, options, sent):
    assert run(**options).summary["bytes"] == {"up": 4 * sent, "down": 4 * sent}


def test_fedper_s_last_layer_is_the_one_that_runs_last(run):
    class HeadFirst(nn.Module):
        def __init__(self, shape, n_classes):
            super().__init__()
            self.head = nn.Linear(8, n_classes)
            self.body = nn.Linear(64, 8)

        def forward(self, x):
            return self.head(self.body(x.flatten(1)))

    result = run(model=HeadFirst, strategy="fedper")
    assert result.summary["personal"] == ["head.bias", "head.weight"]
    first = result.client_model(0)
    second = result.client_model(1)
    assert torch.equal(first.body.weight, second.body.weight)
    assert not torch.equal(first.head.weight, second.head.weight)
    heads = [result.client_model(row["client"]).head.weight * row["train_rows"] for row in result.summary["clients"]]
    torch.testing.assert_close(result.model.head.weight, sum(heads) / 1078)


def test_the_local_baseline_is_judged_on_everyone_s_rows(run):
    result = run(strategy="local", alpha=0.05, rounds=40)
    data = images.load("digits")
    x = torch.from_numpy(data.x[data.rows["test"]]) / 16
    y = data.y[data.rows["test"]]
    accuracies = [np.mean(result.client_model(k)(x).argmax(1).numpy() == y) for k in range(3)]
    summary = result.summary
    best = result.summary["best_client"]
    assert summary["test"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert best["test"]["accuracy"] == pytest.approx(accuracies[best["client"]])
    assert summary["own_test"]["accuracy"] > summary["test"]["accuracy"] + 0.3
    assert summary["own_test"]["accuracy"] > 0.9


def test_each_local_client_stops_by_itself_with_its_best_weights(run):
    result = run(strategy="local", rounds=None, lr=0.01)
    trained = result.client_history.dropna(subset="train_loss").groupby("client")
    finals = []
    for client, rows in trained:
        watch = EarlyStopping()
        for row in rows.itertuples():
            watch = watch.after(StoppingRule(3), row.round, row.validation_accuracy, row.validation_loss)
        assert watch.last_round == watch.progress_round + 3
        at_best = run(strategy="local", rounds=watch.best_round, lr=0.01, select="last")
        assert torch.equal(result.client_model(client).linear1.weight, at_best.client_model(client).linear1.weight)
        finals.append(watch.last_round)
    assert min(finals) < max(finals) == result.summary["rounds_run"]


def test_weight_decay_shrinks_the_step_s_starting_point(run):
    options = {"rounds": 1, "optimizer": "sgd", "lr": 1e-3, "batch_size": 2000}
    plain, decayed = (run(weight_decay=decay, **options).model.linear1.weight for decay in (0, 500))
    torch.testing.assert_close(decayed, plain / 2, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("strategy", "param", "weight", "buffer"),
    [
        ("median", {}, 3, 20),
        ("trimmed-mean", {"beta": 0.2}, 10 / 3, 20),
        ("trimmed-mean", {"beta": 0.01}, 10 / 3, 20),
        ("krum", {"malicious": 1}, 2, 9000),
        ("krum", {"malicious": 1, "keep": 3}, 2, 3010),
    ],
)
def test_robust_rules_ignore_an_outlier_and_carry_the_buffers(strategy, param, weight, buffer):
    sent = [
        {"weight": np.float32([w]), "count": np.array(b), "mask": np.float32([-np.inf])}
        for w, b in ((1, 10), (2, 9000), (3, 20), (5, 30), (99, 0))
    ]
    merged, _ = aggregate(STRATEGIES[strategy](**param), sent[0], {}, [(weights, {}, 1, 1) for weights in sent])
    assert (merged["weight"].item(), merged["count"].item()) == (pytest.approx(weight), buffer)
    assert (merged["weight"].dtype, merged["count"].dtype) == (np.float32, np.int64)


def linear(shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, n_classes))


def test_scaffold_finds_the_pooled_optimum_that_fedavg_drifts_from(run):
    convex = {"model": linear, "optimizer": "sgd", "weight_decay": 0.3, "batch_size": 2000, "select": "last"}
    optimum = run(strategy="centralized", lr=0.1, local_epochs=300, rounds=1, **convex).model[1].weight
    options = convex | {"lr": 0.05, "momentum": 0.5, "local_epochs": 10, "rounds": 40, "alpha": 0.1}

    def error(**more):
        return (run(**options | more).model[1].weight - optimum).norm() / optimum.norm()

    assert error(strategy="scaffold") < 0.0005
    assert error(strategy="scaffold", fraction=0.67) < 0.0005
    assert error() > 0.05


@pytest.mark.parametrize("strategy", ["scaffold", "fednova"])
def test_with_one_full_step_each_a_correction_changes_nothing(run, strategy):
    options = {"optimizer": "sgd", "lr": 0.5, "batch_size": 2000, "rounds": 3, "select": "last"}
    ours = run(strategy=strategy, **options)
    fedavg = run(**options)
    torch.testing.assert_close(ours.model.state_dict(), fedavg.model.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("momentum", "lengths"), [(0, (1, 3)), (0.5, (1, 1 + 1.5 + 1.75))])
def test_fednova_weights_a_client_by_its_rows_and_not_its_steps(momentum, lengths):
    strategy = STRATEGIES["fednova"]()
    sent = []
    for axis, (length, size) in enumerate(zip(lengths, (1, 3), strict=True)):
        client = SimpleNamespace(
            optimizer_config=OptimizerConfig("sgd", 0.01, momentum), steps=size, n_rows=size, extras={}
        )
        strategy.after_training(client)
        extras = {name: np.array(value) for name, value in client.extras.items()}
        sent.append(({"weight": np.float32(np.eye(2)[axis] * length)}, extras, size, client.update_weight))
    merged, _ = aggregate(strategy, {"weight": np.float32([0, 0])}, {}, sent)
    assert merged["weight"] == pytest.approx(np.array([0.25, 0.75]) * np.average(lengths, weights=(1, 3)))


def test_fedbn_keeps_batchnorm_and_only_that_at_the_clients(run):
    def normed(shape, n_classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Linear(8, n_classes))

    result = run(model=normed, strategy="fedbn")
    first, second = (result.client_model(client).state_dict() for client in (0, 1))
    assert sorted(name for name in first if not torch.equal(first[name], second[name])) == result.summary["personal"]
    assert {name[0] for name in result.summary["personal"]} == {"2"}
    assert len(result.summary["personal"]) == 5


def test_the_global_test_score_is_the_averaged_model_s(run):
    result = run(strategy="fedper", alpha=0.1, rounds=5)
    data = images.load("digits")
    x = torch.from_numpy(data.x[data.rows["test"]]) / 16
    y = data.y[data.rows["test"]]
    assert result.summary["global_test"]["accuracy"] == np.mean(result.model(x).argmax(1).numpy() == y)
    assert result.summary["test"]["accuracy"] > result.summary["global_test"]["accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "scaffold"}, "Pass --optimizer sgd"),
        ({"strategy": "fednova", "optimizer": "adam"}, "Pass --optimizer sgd"),
        ({"strategy": "fedbn"}, "this model has none"),
        ({"strategy": "krum", "param": {"malicious": 1}}, "needs 5 clients in a round, and has 3"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
