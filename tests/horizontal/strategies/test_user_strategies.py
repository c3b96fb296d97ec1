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
    found = run(strategy=f"flwr.server.strategy:{theirs}", param=param)
    expected = run(strategy=ours)
    assert found.model.linear1.weight.detach() == pytest.approx(expected.model.linear1.weight.detach(), abs=2e-5)
    assert found.model.linear1.weight.detach() != pytest.approx(run().model.linear1.weight.detach(), abs=2e-5)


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
        ("builtins:object", {}, "must be a flwr.server.strategy.Strategy"),
        (lambda: flower.FedAvg(on_fit_config_fn=lambda _: {"epochs": 5}), {}, 'sends clients "epochs"'),
    ],
)
def test_what_flkit_could_not_honour_is_refused_before_training(run, strategy, param, message):
    with pytest.raises(InputError, match=message):
        run(strategy=strategy, param=param, out="never")
    assert not Path("never").exists()
