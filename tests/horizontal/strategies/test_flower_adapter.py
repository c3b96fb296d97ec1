"""Every strategy that Flower exports, on made-up updates, against a built-in strategy or a direct computation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as modern
from torch import nn

from flkit.horizontal import InputError
from flkit.horizontal.strategies.flower_adapter import FlowerAdapter
from flkit.horizontal.strategies.flower_client import SITE_STRATEGIES
from flkit.horizontal.strategies.registry import STRATEGIES
from flkit.horizontal.strategies.server import Server, Updates, WeightLayout
from flkit.horizontal.strategies.tensors import to_arrays, to_tensors
from flkit.shared.errors import FlkitError
from flkit.shared.tasks.metrics import MetricSums
from flkit.shared.training import modules
from flkit.shared.training.isolation import seeded

ROWS = np.array([10, 20, 30, 15, 25, 5, 40])
LOSSES = np.linspace(0.5, 2, len(ROWS))
SUMS = MetricSums.from_confusion(np.eye(2, dtype=int), {"loss": 1.0})
WIDTH = 200
LEARNED = ["scale", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"]
TRAINABLE = LEARNED[:3]


class Net(nn.Module):
    """It has every kind of tensor: a scalar parameter, a frozen one, statistics, a counter and a constant mask."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.frozen = nn.Parameter(torch.ones(3), requires_grad=False)
        self.norm = nn.BatchNorm1d(WIDTH)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))


START = modules.to_arrays(modules.tensors(Net()))
LAYOUT = WeightLayout(TRAINABLE, [name for name in START if name not in TRAINABLE])


def wrap(factory, **param):
    return FlowerAdapter.wrap(factory, param, Net(), seed=0, cohort=len(ROWS))


def trained(weights, round_, client):
    """Return a client's weights after a random step, whose norm grows with the client's number from 0.3 to 2."""
    rng = np.random.default_rng([round_, client])
    moved = {name: weights[name] + rng.normal(0, 0.01 * (client + 1), START[name].shape) for name in LEARNED}
    moved = {name: np.asarray(array, np.float32) for name, array in moved.items()}
    return weights | moved | {"norm.num_batches_tracked": np.asarray(weights["norm.num_batches_tracked"] + 9)}


def federate(build, rounds=2, *, resume=False, is_simulation=True, clients=range(7)):
    """Return the global weights after some rounds. With `resume`, each round has a new strategy object."""
    weights = START
    state = {}
    strategy = build()
    for round_ in range(1, rounds + 1):
        strategy = build() if resume else strategy
        half = strategy.client_half() if isinstance(strategy, FlowerAdapter) else STRATEGIES["fedavg"]()
        numbers = {"round_": round_, "aggregation": round_, "n_clients": len(ROWS), "n_rows": ROWS.sum()}
        server = Server(LAYOUT, weights, state, is_simulation=is_simulation, **numbers)
        received = strategy.broadcast(server)
        updates = Updates(LAYOUT, keep_each=True)
        for k in clients:
            own = to_tensors(trained(weights, round_, k), {})
            client = SimpleNamespace(received=received, global_weights=to_tensors(weights, {}), weights=own)
            client.load = own.update
            client.extras = {"loss_before": LOSSES[k]}
            half.after_training(client)
            rows = int(ROWS[k])
            updates.add(k, to_arrays(own, ""), to_arrays(client.extras, ""), rows, rows, SUMS)
        with seeded(round_):
            weights = updates.completed(strategy.aggregate(server, updates), weights)
        state = server.state_to_save()
    return weights


def flat(weights, names=TRAINABLE):
    return np.concatenate([weights[name].ravel() for name in names])


def built_in(name, **param):
    return lambda: flat(federate(lambda: STRATEGIES[name](**param)))


def directly(rule, names=TRAINABLE):
    """Apply `rule`, from the matrix of the clients' steps and the round's number to the global step, for two rounds."""

    def compute():
        weights = flat(START, names)
        for round_ in (1, 2):
            steps = np.array([flat(trained(START, round_, k), names) - flat(START, names) for k in range(len(ROWS))])
            weights = weights + rule(steps, round_)
        return weights[: 1 + 2 * WIDTH]

    return compute


def q_fedavg(losses, q=2, lr=0.5):
    def rule(steps, round_):
        h = q * losses ** (q - 1) * np.square(steps / lr).sum(1) + losses**q / lr
        return losses**q @ (steps / lr) / h.sum()

    return directly(rule)


def bulyan(steps, round_):
    """With no malicious client, every update is selected and none is trimmed."""
    return steps.mean(0)


def clipped(rows=ROWS, adapt=0):
    """The mean of steps in which weights and statistics are clipped together, at first to the norm 1.

    The norm is then multiplied by exp(adapt · (share of clipped steps − 0.5)).
    """
    limits = {1: 1.0}

    def rule(steps, round_):
        norms = np.linalg.norm(steps, axis=1)
        limits[round_ + 1] = limits[round_] * np.exp(adapt * (np.mean(norms > limits[round_]) - 0.5))
        return np.average(steps * np.minimum(1, limits[round_] / norms)[:, None], axis=0, weights=rows)

    return directly(rule, LEARNED)


ADAPTIVE = {"eta": 0.1, "tau": 0.01}
FIXED_NORM = {"noise_multiplier": 0, "clipping_norm": 1}
ADAPTIVE_NORM = {"noise_multiplier": 0, "initial_clipping_norm": 1}
IN_BOTH = {
    "FedAvg": ({}, built_in("fedavg")),
    "FedProx": ({"proximal_mu": 0.1}, built_in("fedavg")),
    "FedAvgM": ({"server_momentum": 0.9}, built_in("fedavgm", beta=0.9)),
    "FedAdagrad": (ADAPTIVE, built_in("fedadagrad", **ADAPTIVE)),
    "FedAdam": (ADAPTIVE, built_in("fedadam", **ADAPTIVE)),
    "FedYogi": (ADAPTIVE, built_in("fedyogi", **ADAPTIVE)),
    "FedMedian": ({}, directly(lambda steps, _: np.median(steps, 0))),
    "FedTrimmedAvg": ({"beta": 0.2}, directly(lambda steps, _: np.sort(steps, 0)[1:-1].mean(0))),
    "Krum": ({}, built_in("krum")),
    "Bulyan": ({}, directly(bulyan)),
    "DifferentialPrivacyServerSideFixedClipping": (FIXED_NORM, clipped()),
    "DifferentialPrivacyClientSideFixedClipping": (FIXED_NORM, clipped()),
    "DifferentialPrivacyServerSideAdaptiveClipping": (ADAPTIVE_NORM, clipped(adapt=0.2)),
    "DifferentialPrivacyClientSideAdaptiveClipping": (ADAPTIVE_NORM, clipped(adapt=0.2)),
}
CASES = {getattr(module, name): case for module in (legacy, modern) for name, case in IN_BOTH.items()} | {
    legacy.FaultTolerantFedAvg: ({}, built_in("fedavg")),
    legacy.FedAvgAndroid: ({}, built_in("fedavg")),
    legacy.FedOpt: ({}, built_in("fedavg")),
    legacy.DPFedAvgFixed: ({"noise_multiplier": 0, "clip_norm": 1}, clipped(rows=None)),
    legacy.DPFedAvgAdaptive: ({"noise_multiplier": 0, "init_clip_norm": 1}, clipped(rows=None, adapt=0.2)),
    legacy.QFedAvg: ({"q_param": 2, "qffl_learning_rate": 0.5}, q_fedavg(np.full(7, ROWS @ LOSSES / ROWS.sum()))),
    modern.QFedAvg: ({"q": 2, "client_learning_rate": 0.5}, q_fedavg(LOSSES)),
    modern.MultiKrum: ({"num_nodes_to_select": 3}, built_in("krum", keep=3)),
}
EXPORTED = [
    getattr(module, name)
    for module in (legacy, modern)
    for name in module.__all__
    if name not in ("Strategy", "Result")
]
WRAPPERS = [kind for kind in EXPORTED if kind.__name__.startswith(("DP", "DifferentialPrivacy"))]


def full_name(kind):
    return f"{kind.__module__.split('.')[1]}.{kind.__name__}"


@pytest.mark.parametrize("kind", EXPORTED, ids=full_name)
def test_every_strategy_aggregates_as_it_should_and_resumes(kind):
    if "Xgb" in kind.__name__:
        with pytest.raises(InputError, match="merges XGBoost's trees"):
            wrap(kind)
        return
    param, expected = CASES[kind]
    weights = federate(lambda: wrap(kind, **param))
    np.testing.assert_allclose(flat(weights), expected(), atol=1e-5)
    np.testing.assert_equal(federate(lambda: wrap(kind, **param), resume=True), weights)
    half = wrap(kind, **param).client_half()
    assert not half.name or SITE_STRATEGIES[half.name].build(half.model_dump()) == half


@pytest.mark.parametrize("kind", WRAPPERS, ids=full_name)
def test_a_wrapper_gives_statistics_the_noise_of_the_weights(kind):
    param = CASES[kind][0]
    noisy_param = param | {"noise_multiplier": 10}
    if "Adaptive" in kind.__name__:
        noisy_param |= {"clip_norm_lr": 1e-6}
        noisy_param["clip_count_stddev" if kind is legacy.DPFedAvgAdaptive else "clipped_count_stddev"] = 1000
    plain = federate(lambda: wrap(kind, **param), rounds=1)
    noisy = federate(lambda: wrap(kind, **noisy_param), rounds=1)

    for name in ("norm.bias", "norm.running_mean"):
        assert np.std(noisy[name] - plain[name]) == pytest.approx(10 / len(ROWS), rel=0.2)
    assert np.std(noisy["norm.running_var"] - plain["norm.running_var"]) > 0.5
    assert noisy["norm.running_var"].min() > 0
    for name in ("norm.num_batches_tracked", "frozen", "mask"):
        np.testing.assert_equal(noisy[name], START[name])


@pytest.mark.parametrize("module", [legacy, modern])
def test_an_optimizer_within_a_wrapper_never_sees_buffers(module):
    kind = module.DifferentialPrivacyServerSideFixedClipping
    averaged = federate(lambda: wrap(kind, **FIXED_NORM))
    optimized = federate(lambda: wrap(kind, strategy="FedAdam", **FIXED_NORM))
    np.testing.assert_allclose(flat(optimized, LEARNED[3:]), flat(averaged, LEARNED[3:]), atol=1e-6)
    assert np.abs(flat(optimized) - flat(averaged)).max() > 0.01
    np.testing.assert_equal(federate(lambda: wrap(kind, strategy="FedAdam", **FIXED_NORM), resume=True), optimized)


def private():
    return legacy.DifferentialPrivacyServerSideFixedClipping(legacy.FedAvg(), 1.0, 1.0, len(ROWS))


class Delegating(legacy.FedAvg):
    """A user's class around a wrapper, which `inner` finds."""

    def configure_fit(self, server_round, parameters, client_manager):
        assert len(parameters.tensors) == len(TRAINABLE)
        return self.inner().configure_fit(server_round, parameters=parameters, client_manager=client_manager)

    def aggregate_fit(self, server_round, results, failures):
        return self.inner().aggregate_fit(server_round=server_round, results=results, failures=failures)


class InAList(Delegating):
    def __init__(self):
        super().__init__()
        self.stages = [private()]

    def inner(self):
        return self.stages[0]


def in_a_closure():
    wrapper = private()

    class InAClosure(Delegating):
        def inner(self):
            return wrapper

    return InAClosure()


class MadeLate(Delegating):
    def inner(self):
        return vars(self).setdefault("wrapper", private())


@pytest.mark.parametrize("factory", [InAList, in_a_closure])
def test_a_wrapper_inside_a_user_s_class_noises_buffers_too(factory):
    np.testing.assert_equal(federate(lambda: wrap(factory)), federate(lambda: wrap(private)))


def test_a_wrapper_that_is_made_during_a_round_is_refused():
    with pytest.raises(InputError, match="Make it in __init__"):
        wrap(MadeLate)


def test_buffers_stay_as_they_were_when_a_wrapper_releases_nothing():
    def refusing():
        wrapper = private()
        wrapper.strategy = legacy.FaultTolerantFedAvg(min_completion_rate_fit=2)
        return wrapper

    np.testing.assert_equal(federate(lambda: wrap(refusing)), START)


def test_noise_follows_the_seed_only_in_a_simulation():
    np.testing.assert_equal(federate(lambda: wrap(private)), federate(lambda: wrap(private)))
    first = federate(lambda: wrap(private), is_simulation=False)
    second = federate(lambda: wrap(private), is_simulation=False)
    assert (flat(first, LEARNED) != flat(second, LEARNED)).mean() > 0.99


class Passing(modern.FedAvg):
    def __init__(self, **options):
        super().__init__(min_available_nodes=50, **options)


def test_a_message_strategy_gets_no_legacy_arguments_and_waits_for_nobody():
    weights = federate(lambda: wrap(Passing), rounds=1, clients=[3])
    np.testing.assert_allclose(flat(weights), flat(trained(START, 1, 3)), atol=1e-6)


def test_a_strategy_s_own_error_is_blamed_on_it():
    class Failing(modern.FedAvg):
        def aggregate_train(self, server_round, replies):
            return 1 / 0

    with pytest.raises(FlkitError, match=r"The strategy Failing failed\. ZeroDivisionError"):
        federate(lambda: wrap(Failing))
