from collections import deque
from pathlib import Path

import pytest
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as flower

from flkit import horizontal
from flkit.horizontal import InputError

SMOOTHED = """
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg

class Smoothed(FedAvg):
    def __init__(self, keep=0.5, **options):
        super().__init__(**options)
        self.keep, self.last, self.seen = keep, None, {}

    def aggregate_fit(self, server_round, results, failures):
        for client, _ in results:
            self.seen[client.cid] = self.seen.get(client.cid, 0) + 1
        new = parameters_to_ndarrays(super().aggregate_fit(server_round, results, failures)[0])
        keep = self.keep / self.seen["0"]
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


def weights(result):
    return result.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("theirs", "param", "ours"),
    [
        ("FedAvgM", {"server_momentum": "0.5"}, "fedavgm"),
        ("FedProx", {"proximal_mu": 0.01}, "fedprox"),
        ("FedMedian", {}, "median"),
    ],
)
def test_flower_s_class_by_name_equals_the_built_in_rule(run, theirs, param, ours):
    found, expected = run(strategy=f"flwr.server.strategy:{theirs}", param=param), run(strategy=ours)
    assert found.model.linear1.weight.detach() == pytest.approx(expected.model.linear1.weight.detach(), abs=2e-5)
    assert found.model.linear1.weight.detach() != pytest.approx(run().model.linear1.weight.detach(), abs=2e-5)


def test_state_survives_a_resume_and_an_edit_makes_another_run(run):
    Path("mine.py").write_text(SMOOTHED)
    options = {"strategy": "mine.py:Smoothed", "param": {"keep": "0.8"}, "select": "last"}
    run(rounds=2, out="cut", **options)
    assert weights(run(rounds=4, out="cut", **options)) == weights(run(rounds=4, **options))
    Path("mine.py").write_text(SMOOTHED.replace('self.seen["0"]', 'self.seen["0"] ** 2'))
    with pytest.raises(InputError, match="holds another run: strategy"):
        run(rounds=4, out="cut", **options)


def test_state_that_cannot_be_saved_runs_but_does_not_resume(run):
    before = run(strategy=Windowed, out="once")
    with pytest.raises(InputError, match='"window" is neither arrays nor plain data'):
        run(strategy=Windowed, out="once", rounds=3)
    assert weights(horizontal.load("once")) == weights(before) != weights(run())


@pytest.mark.parametrize(
    ("strategy", "param", "message"),
    [
        ("flwr.server.strategy:FedAvg", {"fraction_fit": 0.7}, "Use --fraction"),
        ("flwr.server.strategy:FedAvg", {"rate": 1}, "unexpected keyword argument 'rate'"),
        ("flwr.server.strategy:FedAvgg", {}, 'Did you mean "FedAvg"'),
        ("builtins:object", {}, "must be a flwr.server.strategy.Strategy"),
        (lambda: flower.FedAvg(on_fit_config_fn=lambda _: {"epochs": 5}), {}, 'sends clients "epochs"'),
    ],
)
def test_what_flkit_could_not_honour_is_refused_before_training(run, strategy, param, message):
    with pytest.raises(InputError, match=message):
        run(strategy=strategy, param=param, out="never")
    assert not Path("never").exists()
