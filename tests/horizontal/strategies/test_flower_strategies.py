"""Flower's strategies in whole runs: choosing them, resuming them, and what is refused."""

import logging
from collections import deque
from pathlib import Path

import pytest
import torch
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as flower
from flwr.serverapp import strategy as modern
from torch import nn

from flkit import horizontal
from flkit.horizontal import InputError

SMOOTHED = """
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg

POWER = 1

class Settings:
    floor = 0

class Smoothed(FedAvg):
    def __init__(self, keep=0.5, **options):
        super().__init__(**options)
        self.keep, self.last, self.seen, self.settings = keep, None, {}, Settings()
        self.view = self.seen

    def aggregate_fit(self, server_round, results, failures):
        for client, _ in results:
            self.seen[int(client.cid)] = (*self.seen.get(int(client.cid), ()), parameters_to_ndarrays(_.parameters))
        open(f"round-{server_round}", "a").write("x")
        new = parameters_to_ndarrays(super().aggregate_fit(server_round, results, failures)[0])
        keep = self.keep / len(self.view[0]) ** POWER + self.settings.floor
        self.last = [keep * a + (1 - keep) * b for a, b in zip(self.last or new, new)]
        return ndarrays_to_parameters(self.last), {}
"""


class Windowed(flower.FedAvg):
    def __init__(self):
        super().__init__()
        self.window = deque(maxlen=2)

    def aggregate_fit(self, server_round, results, failures):
        self.window.append(parameters_to_ndarrays(super().aggregate_fit(server_round, results, failures)[0]))
        return ndarrays_to_parameters([sum(layer) / len(layer) for layer in zip(*self.window, strict=True)]), {}


class Normalized(nn.Sequential):
    def __init__(self, input_shape, n_classes):
        super().__init__(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Linear(8, n_classes))


def weights(result):
    return result.summary["weights_sha256"]


def test_state_survives_a_resume_and_an_edit_makes_another_run(run):
    Path("mine.py").write_text(SMOOTHED)
    options = {"strategy": "mine.py:Smoothed", "param": {"keep": "0.8"}, "select": "last"}
    run(rounds=2, out="cut", **options)
    Path("mine.py").write_text("# A comment changes nothing." + SMOOTHED)
    assert weights(run(rounds=4, out="cut", **options)) == weights(run(rounds=4, **options))
    assert Path("round-1").read_text() == Path("round-4").read_text() == "xx"
    for old, new in (("POWER = 1", "POWER = 2"), ("floor = 0", "floor = 0.1"), ("(1 - keep)", "(2 - keep)")):
        Path("mine.py").write_text(SMOOTHED.replace(old, new))
        with pytest.raises(InputError, match="holds another run: strategy"):
            run(rounds=4, out="cut", **options)


def test_state_in_a_global_is_noticed(run):
    Path("mine.py").write_text(
        SMOOTHED.replace("POWER = 1", "POWER, LOG = 1, []").replace("open(f", "LOG.append(1); open(f")
    )
    run(strategy="mine.py:Smoothed", out="once")
    with pytest.raises(InputError, match="state outside its attributes"):
        run(strategy="mine.py:Smoothed", out="once", rounds=3)


def test_state_that_cannot_be_saved_runs_but_does_not_resume(run):
    before = run(strategy=Windowed, out="once")
    with pytest.raises(InputError, match=r"\(window\) could not be saved"):
        run(strategy=Windowed, out="once", rounds=3)
    assert weights(horizontal.load("once")) == weights(before) != weights(run())


@pytest.mark.parametrize(
    ("strategy", "param", "message"),
    [
        ("flwr.server.strategy:FedAvg", {"fraction_fit": 0.7}, "Use --fraction"),
        ("flwr.server.strategy:FedAvg", {"rate": 1}, "unexpected keyword argument 'rate'"),
        ("flwr.server.strategy:FedAvgg", {}, 'Did you mean "FedAvg"'),
        (lambda: flower.FedAvg(initial_parameters=ndarrays_to_parameters([])), {}, "initial weights of its own"),
        ("builtins:object", {}, "must be a horizontal.Strategy, a flwr.server.strategy.Strategy or"),
        (lambda: flower.FedAvg(on_fit_config_fn=lambda _: {"epochs": 5}), {}, 'sends clients "epochs"'),
        (lambda: flower.FedAvg(on_fit_config_fn=lambda _: {"clipping_norm": 5}), {}, 'sends clients "clipping_norm"'),
        ("flwr.serverapp.strategy:FedAvg", {"fraction_train": 0.7}, "Use --fraction"),
        ("flwr.serverapp.strategy:Bulyan", {"num_malicious_nodes": 1}, "needs 7 clients"),
        ("flwr.server.strategy:DPFedAvgFixed", {"clip_norm": 1, "strategy": "FedAdm"}, 'Did you mean "FedAdam"'),
    ],
)
def test_what_flkit_could_not_honour_is_refused_before_training(run, strategy, param, message):
    with pytest.raises(InputError, match=message):
        run(strategy=strategy, param=param, out="never")
    assert not Path("never").exists()


@pytest.mark.parametrize(
    ("theirs", "param", "ours"),
    [
        ("flwr.server.strategy:FedAvgM", {"server_momentum": "0.5"}, "fedavgm"),
        ("flwr.server.strategy:FedProx", {"proximal_mu": 0.01}, "fedprox"),
        ("flwr.serverapp.strategy:FedProx", {"proximal_mu": 0.01}, "fedprox"),
    ],
)
def test_flower_s_class_by_name_equals_the_built_in_rule(run, theirs, param, ours):
    found = run(strategy=theirs, param=param).model.linear1.weight
    torch.testing.assert_close(found, run(strategy=ours).model.linear1.weight, rtol=0, atol=2e-5)
    assert (found - run().model.linear1.weight).abs().max() > 2e-5


@pytest.mark.parametrize("module", ["flwr.server.strategy", "flwr.serverapp.strategy"])
def test_clients_clip_as_the_server_would_and_a_wrapper_resumes(run, module):
    param = {"strategy": "FedYogi", "noise_multiplier": 0.1, "clipped_count_stddev": 0.5, "initial_clipping_norm": 1}
    options = {"model": Normalized, "param": param, "select": "last", "optimizer": "sgd", "lr": 0.1}
    at_clients = f"{module}:DifferentialPrivacyClientSideAdaptiveClipping"
    whole = run(strategy=at_clients, rounds=3, **options)
    run(strategy=at_clients, rounds=2, out="cut", **options)
    assert weights(run(strategy=at_clients, rounds=3, out="cut", **options)) == weights(whole)

    # The two wrappers draw their noise in different orders, so they are compared without it.
    options["param"] = param | {"noise_multiplier": 0, "clipped_count_stddev": 0}
    whole = run(strategy=at_clients, rounds=3, **options)
    at_server = run(strategy=at_clients.replace("Client", "Server"), rounds=3, **options)
    torch.testing.assert_close(whole.model.state_dict(), at_server.model.state_dict(), rtol=0, atol=1e-3)


def test_q_fedavg_weighs_clients_by_their_loss_before_training(run):
    losses = []

    class Recording(modern.QFedAvg):
        def aggregate_train(self, server_round, replies):
            losses.extend(reply.content["metrics"] for reply in replies)
            return super().aggregate_train(server_round, replies)

    options = {"strategy": Recording, "param": {"client_learning_rate": 0.1}, "rounds": 1, "optimizer": "sgd"}
    run(lr=0.5, **options)
    run(lr=0.5, batch_size=2000, **options)
    # With one full batch, the loss during training is that of the global model.
    for mini_batch, full_batch in zip(losses[:3], losses[3:], strict=True):
        assert mini_batch["train_loss"] == pytest.approx(full_batch["loss"], abs=1e-5)
        assert mini_batch["loss"] < mini_batch["train_loss"] - 0.05


def test_flower_says_each_warning_once_and_nothing_else(run, caplog):
    param = {"noise_multiplier": 0.1, "clipping_norm": 1, "num_sampled_clients": 5}
    with caplog.at_level(logging.INFO, "flwr"):
        run(strategy="flwr.serverapp.strategy:DifferentialPrivacyServerSideFixedClipping", param=param, rounds=3)
    (record,) = [record for record in caplog.records if record.name == "flwr"]
    assert "differs from the number of sampled clients" in record.message
