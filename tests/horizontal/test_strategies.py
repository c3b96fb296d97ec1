import numpy as np
import pytest
import torch
from torch import nn

from flkit.datasets import images
from flkit.horizontal import Spec
from flkit.horizontal.federation import Reply
from flkit.horizontal.stopping import Watch
from flkit.horizontal.strategies import make_strategy
from flkit.shared.metrics import Tally


def aggregate_three_rounds(strategy, param):
    rule = make_strategy(Spec(strategy=strategy, param=param), nn.Linear(2, 1, bias=False), (2,))
    weights, moments = {"weight": np.float32([1, 2]), "buffer": np.float32([1, 2])}, {}
    for number in (1, 2, 3):
        replies = [
            Reply(0, Tally(np.array([[rows]]), 0), {name: w + np.float32(step) for name, w in weights.items()})
            for rows, step in ((1, [0.1, -0.2]), (3, [0.3, 0.2]))
        ]
        weights, moments = rule.aggregate(weights, moments, replies, number)
    return weights


@pytest.mark.parametrize(
    ("strategy", "param", "expected"),
    [
        ("fedavg", {}, [1.75, 2.3]),
        ("fedavgm", {"beta": 0.9}, [2.4025, 2.561]),
        ("fedavgm", {"beta": 0, "eta": 2}, [2.5, 2.6]),
        ("fedadam", {"eta": 0.1, "tau": 0.001}, [1.243389, 2.233267]),
    ],
)
def test_server_rules_move_weights_and_only_average_buffers(strategy, param, expected):
    weights = aggregate_three_rounds(strategy, param)
    assert weights["weight"].tolist() == pytest.approx(expected, abs=1e-5)
    assert weights["buffer"].tolist() == pytest.approx([1.75, 2.3], abs=1e-5)
    assert weights["weight"].dtype == np.float32


def test_a_full_batch_sgd_round_of_fedavg_is_one_centralized_step(run):
    options = {"rounds": 1, "optimizer": "sgd", "lr": 1.0, "batch_size": 2000}
    federated, centralized = run(alpha=0.1, **options), run(strategy="centralized", **options)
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
            self.head, self.body = nn.Linear(8, n_classes), nn.Linear(64, 8)

        def forward(self, x):
            return self.head(self.body(x.flatten(1)))

    result = run(model=HeadFirst, strategy="fedper")
    assert result.summary["personal"] == ["head.bias", "head.weight"]
    first, second = result.client_model(0), result.client_model(1)
    assert torch.equal(first.body.weight, second.body.weight)
    assert not torch.equal(first.head.weight, second.head.weight)
    heads = [result.client_model(row["client"]).head.weight * row["train_rows"] for row in result.summary["clients"]]
    torch.testing.assert_close(result.model.head.weight, sum(heads) / 1078)


def test_the_local_baseline_is_judged_on_everyone_s_rows(run):
    result, data = run(strategy="local", alpha=0.05, rounds=40), images.load("digits")
    x, y = torch.from_numpy(data.x[data.rows["test"]]) / 16, data.y[data.rows["test"]]
    accuracies = [np.mean(result.client_model(k)(x).argmax(1).numpy() == y) for k in range(3)]
    summary, best = result.summary, result.summary["best_client"]
    assert summary["test"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert best["test"]["accuracy"] == pytest.approx(accuracies[best["client"]])
    assert summary["own_test"]["accuracy"] > summary["test"]["accuracy"] + 0.3
    assert summary["own_test"]["accuracy"] > 0.9


def test_a_lone_client_goes_on_while_its_loss_falls_unless_it_is_perfect():
    def stop_and_best(scores, losses):
        watch = Watch()
        for round_, (score, loss) in enumerate(zip(scores, losses, strict=True), start=1):
            if (watch := watch.after(round_, score, loss)).exhausted(2):
                break
        return watch.last_round, watch.best_round

    assert stop_and_best([0.5, 0.4, 0.4, 0.5, 0.5, 0.5, 0.9], [4, 3, 2, 1, 2, 2, 0]) == (6, 4)
    assert stop_and_best([1, 1, 1, 1], [4, 3, 2, 1]) == (3, 1)


def test_each_local_client_stops_by_itself_with_its_best_weights(run):
    result = run(strategy="local", rounds=None, lr=0.01)
    trained, finals = result.client_history.dropna(subset="train_loss").groupby("client"), []
    for client, rows in trained:
        watch = Watch()
        for row in rows.itertuples():
            watch = watch.after(row.round, row.validation_accuracy, row.validation_loss)
        assert watch.last_round == watch.progress_round + 3
        at_best = run(strategy="local", rounds=watch.best_round, lr=0.01, select="last")
        assert torch.equal(result.client_model(client).linear1.weight, at_best.client_model(client).linear1.weight)
        finals.append(watch.last_round)
    assert min(finals) < max(finals) == result.summary["rounds_run"]


def test_weight_decay_shrinks_the_step_s_starting_point(run):
    options = {"rounds": 1, "optimizer": "sgd", "lr": 1e-3, "batch_size": 2000}
    plain, decayed = (run(weight_decay=decay, **options).model.linear1.weight for decay in (0, 500))
    torch.testing.assert_close(decayed, plain / 2, rtol=0, atol=1e-4)
