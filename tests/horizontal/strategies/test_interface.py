"""What the public Strategy class promises to the author of an algorithm."""

import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from flkit import horizontal
from flkit.horizontal import FlkitError, InputError, Spec, Strategy, runner
from flkit.horizontal.experiment import Experiment
from flkit.horizontal.rounds import RoundLoop
from flkit.horizontal.runner import run_experiment
from flkit.horizontal.strategies.registry import BUILT_IN
from flkit.horizontal.strategies.server import Updates
from flkit.horizontal.transforms import UpdatePipeline, UpdateTransform
from flkit.shared.training import parallel

PROXIMAL = """
from flkit import horizontal

class Proximal(horizontal.Strategy):
    mu: float = 0.01

    def loss(self, client, inputs, targets):
        drift = sum((w - client.global_weights[name]).square().sum() for name, w in client.model.named_parameters())
        return super().loss(client, inputs, targets) + self.mu / 2 * drift
"""


def small(shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, n_classes))


def weights(result):
    return result.summary["weights_sha256"]


def assert_close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_strategy_resumes_to_the_same_weights_on_any_workers(run, name):
    options = {"strategy": name, "model": small, "optimizer": "sgd", "clients": 4, "fraction": 0.75, "sample": 300}
    run(rounds=2, out="cut", **options)
    assert weights(run(rounds=3, out="cut", workers=2, **options)) == weights(run(rounds=3, **options))


@pytest.mark.parametrize("model", ["mlp", "course-cnn"])
def test_a_proximal_loss_from_a_file_equals_fedprox(run, model):
    Path("mine.py").write_text(PROXIMAL)
    options = {"model": model, "optimizer": "sgd", "lr": 0.05, "select": "last"}
    own = run(strategy="mine.py:Proximal", param={"mu": "0.5"}, **options)
    fedprox = run(strategy="fedprox", param={"mu": 0.5}, **options)
    assert_close(own, fedprox)
    assert own.history["train_loss"][1:].tolist() == pytest.approx(fedprox.history["train_loss"][1:].tolist(), abs=1e-5)
    with pytest.raises(AssertionError):
        assert_close(own, run(**options), 1e-3)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_class_from_a_cell_reaches_the_workers(run, monkeypatch, start_method):
    monkeypatch.setenv("FLKIT_START_METHOD", start_method)
    cell = {"__name__": "__main__"}
    exec(PROXIMAL, cell)
    options = {"optimizer": "sgd", "rounds": 1, "remedy": "logit-adjustment", "available": "0:never"}
    assert_close(
        run(strategy=cell["Proximal"](mu=0.5), workers=2, **options),
        run(strategy="fedprox", param={"mu": 0.5}, **options),
    )


class Counting(Strategy):
    """Both halves count rounds, and the server sets a bias to what they counted."""

    step_size: int = 1

    def broadcast(self, server):
        server_count = server.state.get("count", torch.tensor(0))
        return {"count": server_count}

    def after_training(self, client):
        torch.testing.assert_close(client.received["count"], torch.tensor(client.round - 1))
        client.state["count"] = client.state.get("count", 0) + self.step_size
        client.extras["count"] = client.state["count"]
        for tensor in client.global_weights.values():
            tensor.zero_()  # It is a copy, so nobody else may notice.

    def aggregate(self, server, updates):
        server.state["count"] = server.state.get("count", 0) + 1
        return {"linear3.bias": torch.full((10,), float(updates.extras["count"]))}


def test_state_lasts_across_a_resume_and_extras_are_counted(run):
    options = {"strategy": partial(Counting, step_size=2), "select": "last", "out": "counted"}
    run(rounds=2, **options)
    result = run(rounds=3, **options)
    assert result.model.linear3.bias.tolist() == [6] * 10
    assert result.summary["bytes"]["up"] == 3 * 3 * (4 * 55_210 + 8)
    assert result.summary["test"]["accuracy"] > 0.5


def test_the_reported_personal_models_are_those_of_the_selected_round(run):
    options = {"strategy": "ditto", "lr": 0.05, "sample": 400}
    best = run(rounds=8, **options)
    assert best.summary["best_round"] < 8
    assert weights(best) == weights(run(rounds=best.summary["best_round"], select="last", **options))
    stored = horizontal.load(best.folder)
    assert not torch.equal(stored.client_model(0).linear1.weight, stored.model.linear1.weight)


def test_a_user_s_strategy_can_keep_layers_local(run):
    class KeepsHead(Strategy):
        def local_weights(self, model, layers):
            return [f"{layers[-1]}.weight", f"{layers[-1]}.bias"]

    assert weights(run(strategy=KeepsHead)) == weights(run(strategy="fedper"))


def test_what_a_hook_does_to_the_model_holds_in_training(run):
    class FreezesByHand(Strategy):
        def before_training(self, client):
            client.model.linear3.requires_grad_(False)

    class FreezesByName(Strategy):
        def before_training(self, client):
            client.frozen = ["linear3.weight", "linear3.bias"]

    by_hand = run(strategy=FreezesByHand, optimizer="sgd")
    assert_close(by_hand, run(strategy=FreezesByName, optimizer="sgd"))
    assert torch.equal(by_hand.model.linear3.weight, run(lr=1e-30).model.linear3.weight)


def test_training_metrics_come_from_the_real_inputs_when_a_loss_changes_them(run):
    class Blank(Strategy):
        def loss(self, client, inputs, targets):
            return 0 * super().loss(client, torch.zeros_like(inputs), targets)

    options = {"optimizer": "sgd", "rounds": 1}
    assert run(strategy=Blank, **options).history["train_loss"][1] == pytest.approx(
        run(lr=1e-12, **options).history["train_loss"][1]
    )


def test_evaluate_scores_the_current_weights_on_the_training_rows(run):
    seen = []

    class Scoring(Strategy):
        def train(self, client):
            client.load({name: torch.zeros_like(tensor) for name, tensor in client.weights.items()})
            client.model.linear3.bias.data[3] = 1
            seen.append((client.evaluate(), float(client.class_counts[3] / client.n_rows)))
            client.fit()

    run(strategy=Scoring, rounds=1)
    assert len(seen) == 3
    for scores, share in seen:  # Every row gets the logit 1 for class 3, and 0 for the other nine.
        assert scores["accuracy"] == pytest.approx(share)
        assert scores["loss"] == pytest.approx(np.log(9 + np.e) - share)


def test_noise_follows_the_seed_only_where_the_server_simulates_its_clients(run, monkeypatch):
    param = {"strategy": "FedAvg", "noise_multiplier": 0.1, "clipping_norm": 1, "num_sampled_clients": 3}
    private = partial(
        run, strategy="flwr.serverapp.strategy:DifferentialPrivacyServerSideFixedClipping", param=param, rounds=1
    )
    assert weights(private()) == weights(private())
    monkeypatch.setattr(runner, "RoundLoop", lambda experiment, federation, _: RoundLoop(experiment, federation, None))
    assert weights(private()) != weights(private())


def hooks(**methods):
    return type("Mine", (Strategy,), methods)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (hooks(aggregate=lambda self, server, updates: updates.each[0].weights), "needs_each_update = True"),
        (hooks(aggregate=lambda self, server, updates: {"typo": torch.zeros(1)}), 'returned "typo"'),
        (hooks(aggregate=lambda self, server, updates: None), "must be a dictionary"),
        (hooks(after_training=lambda self, client: client.state.update(old=client.model)), "is a Sequential"),
        (hooks(after_training=lambda self, client: 1 / 0), r"Mine failed. ZeroDivisionError.*test_interface.py"),
        (hooks(before_training=lambda self, client: client.fit()), "only from a strategy's train"),
        (hooks(after_training=lambda self, client: client.evaluate()), r"evaluate\(\) can be called only from"),
        (hooks(before_training=lambda self, client: setattr(client, "frozen", ["linear1"])), 'names "linear1"'),
        (hooks(train=lambda self, client: None), "never called client.fit"),
        (hooks(local_weights=lambda self, model, layers: ["linear3"]), 'keeps "linear3" local'),
    ],
)
def test_a_mistake_in_a_strategy_is_named(run, strategy, message):
    with pytest.raises(FlkitError, match=message):
        run(strategy=strategy)


def test_hyperparameters_are_checked(run):
    with pytest.raises(InputError, match='Did you mean "step_size"'):
        run(strategy=Counting, param={"stepsize": 1})
    with pytest.raises(InputError, match="--param step_size should be a valid integer"):
        run(strategy=Counting, param={"step_size": "many"})


def test_bytes_up_are_what_the_last_transform_gives(run):
    class Half(UpdateTransform):
        def encode(self, update, client):
            return {name: array.astype(np.float16) for name, array in update["weights"].items()}

        def decode(self, message, global_weights):
            return {"weights": {name: array.astype(np.float32) for name, array in message.items()}}

    plain = run(rounds=1)
    options = {name: plain.summary["spec"][name] for name in ("dataset", "model", "clients", "rounds", "precision")}
    experiment = Experiment.prepare(Spec(**options, report=False, progress=False, workers=1))
    halved = run_experiment(replace(experiment, pipeline=UpdatePipeline([UpdateTransform(), Half()])), "half")
    assert halved.summary["bytes"] == {"up": plain.summary["bytes"]["up"] // 2, "down": plain.summary["bytes"]["down"]}
    assert_close(halved, plain, 1e-3)


def test_updates_are_not_kept_unless_the_strategy_needs_each(run, monkeypatch):
    """A client's update must be gone long before the last client has trained."""
    monkeypatch.setitem(parallel._WINDOW_BYTES, "cpu", 1)
    references = []
    most_alive = []
    add = Updates.add

    def watched_add(self, client, weights, *rest):
        references.append(weakref.ref(weights["linear1.weight"]))
        most_alive.append(sum(reference() is not None for reference in references))
        add(self, client, weights, *rest)

    monkeypatch.setattr(Updates, "add", watched_add)
    run(clients=30, partition="iid", rounds=1)
    assert len(references) == 30
    assert max(most_alive) <= 4
