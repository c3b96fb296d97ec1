"""Models as people write them must train in flkit as they do in a plain PyTorch loop."""

import pickle
from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from flkit.horizontal.models.loading import build
from flkit.shared import seeds
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules
from flkit.shared.training.isolation import seeded
from flkit.shared.training.jobs import Job, TrainConfig
from flkit.shared.training.loop import Trainer
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.shared.training.planning import choose_plan
from flkit.shared.training.sources import Samples

CLASSES = 3
ROWS = 8


def floats(*shape):
    return np.random.default_rng(0).standard_normal((ROWS, *shape), np.float32)


def main_loss(output, labels):
    return functional.cross_entropy(output, labels)


def assert_trains_as_in_a_plain_loop(factory, x, loss=main_loss, *, steps=3, lr=0.1, tolerance=1e-3, pickled=False):
    """Take full-batch steps under the plan that flkit chooses, alone and, if the plan says so, in a stack."""
    rows = np.arange(len(x))
    labels = rows % CLASSES
    samples = Samples(x, labels, Classification(tuple("abc")), np.zeros((), np.float32), np.ones((), np.float32))
    model = build(factory, x.shape[1:], CLASSES, seed=0)
    plan = choose_plan(model, samples.inputs(rows[:4]), device="cpu", precision="fp32", batch_size=len(x))
    if pickled:
        model = pickle.loads(cloudpickle.dumps(model))
    start = modules.to_arrays(modules.tensors(model))
    job = Job(start, rows, TrainConfig(OptimizerConfig("sgd", lr, momentum=0.9), len(x), steps))
    trainer = Trainer(model, samples, plan)
    results = trainer.attempt([job]) + (trainer.attempt([job, job]) if plan.stack > 1 else [])

    with seeded(seeds.derive(0, "initial weights")):
        plain = factory(x.shape[1:], CLASSES)
        with torch.no_grad():
            plain.eval()(torch.tensor(x[:2]))
        optimizer = torch.optim.SGD(plain.train().parameters(), lr, momentum=0.9)
    with seeded(0):
        shuffler = np.random.default_rng(0)
        for _ in range(steps):
            order = shuffler.permutation(rows)
            optimizer.zero_grad()
            loss(plain(torch.tensor(x[order])), torch.tensor(labels[order])).backward()
            optimizer.step()
    expected = modules.to_arrays(modules.tensors(plain))

    def distance(weights, others):
        return np.sqrt(sum(np.square(weights[name] - others[name], dtype=float).sum() for name in start))

    names = modules.trainable(plain)
    assert any((start[name] != expected[name]).any() for name in names)
    for result in results:
        assert distance(result.weights, expected) <= tolerance * distance(start, expected)
    (scored,) = trainer.attempt([Job(expected, rows)])
    assert scored.sums.rows == len(x)
    return plan


class Net(nn.Module):
    """Two layers. `prepare(self)` changes them, and `run(self, x)` replaces the forward pass."""

    def __init__(self, shape, n_classes, prepare=None, run=None):
        super().__init__()
        self.first = nn.Linear(6, 6)
        self.last = nn.Linear(6, n_classes)
        self.run = run
        if prepare:
            prepare(self)

    def features(self, x):
        return self.first(x).tanh()

    def forward(self, x):
        return self.run(self, x) if self.run else self.last(self.features(x))

    def halve(self, gradient):
        return gradient / 2


def add(**layers):
    def prepare(net):
        for name, make in layers.items():
            setattr(net, name, make())

    return prepare


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def tie(net):
    net.second = nn.Linear(6, 6)
    net.second.weight = net.first.weight


def centre(net, x):
    if net.training:
        net.mean.add_(x.mean(0))
    return net.last(net.features(x - net.mean))


def capture_features(net):
    net.first.register_forward_hook(lambda layer, inputs, output: setattr(net, "captured", output))


def use_captured(net, x):
    net.first(x)
    return net.last(net.captured)


def close_over_a_parameter(net):
    net.gain = nn.Parameter(torch.ones(6))
    net.scale = lambda x: x * net.gain


def clip_activation_gradients(net, x):
    features = net.features(x)
    if features.requires_grad:
        features.register_hook(lambda gradient: gradient.clamp(min=-0.01))
    return net.last(features)


def mask_by_attribute(net):
    net.first.weight.mask = torch.eye(6)
    net.first.weight.register_post_accumulate_grad_hook(apply_mask)


def apply_mask(weight):
    weight.grad.mul_(weight.mask)


def decay_by_default_arguments(net):
    for parameter in net.parameters():
        parameter.register_hook(lambda gradient, own=parameter: gradient + own.detach())


class Decay:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, gradient):
        return gradient + self.layer.weight.detach()


def encoder_layer():
    return nn.TransformerEncoderLayer(2, 1, 8, dropout=0.0, batch_first=True)


def over_time(net, x):
    output = net.sequence(x.view(-1, 3, 2))
    return net.last((output[0] if isinstance(output, tuple) else output).flatten(1))


IDIOMS = {
    "weight norm": {"prepare": lambda net: parametrizations.weight_norm(net.first)},
    "old weight norm": {"prepare": lambda net: nn.utils.weight_norm(net.first)},
    "spectral norm": {"prepare": lambda net: parametrizations.spectral_norm(net.first)},
    "orthogonal": {"prepare": lambda net: parametrizations.orthogonal(net.first)},
    "pruning": {"prepare": lambda net: prune.l1_unstructured(net.first, "weight", 0.5)},
    "tied": {"prepare": tie, "run": lambda net, x: net.last(net.second(net.features(x)))},
    "frozen": {"prepare": lambda net: net.first.requires_grad_(False)},
    "lazy": {"prepare": add(first=partial(nn.LazyLinear, 6))},
    "unused": {"prepare": add(spare=partial(nn.Linear, 2, 2))},
    "buffer": {"prepare": lambda net: net.register_buffer("mean", torch.zeros(6)), "run": centre},
    "in place": {"run": lambda net, x: net.last(net.first(x.mul_(2)).relu_())},
    "lstm": {"prepare": add(sequence=partial(nn.LSTM, 2, 2, batch_first=True)), "run": over_time},
    "gru": {"prepare": add(sequence=partial(nn.GRU, 2, 1, batch_first=True, bidirectional=True)), "run": over_time},
    "transformer": {"prepare": add(sequence=encoder_layer), "run": over_time},
    "autograd function": {"run": lambda net, x: net.last(ReverseGradient.apply(net.features(x)))},
    "checkpoint": {"run": lambda net, x: net.last(checkpoint(net.features, x, use_reentrant=False))},
    "reentrant checkpoint": {"run": lambda net, x: checkpoint(net.last, net.features(x), use_reentrant=True)},
    "log softmax": {"run": lambda net, x: net.last(net.features(x)).log_softmax(1)},
    "sigmoid gate": {"run": lambda net, x: net.last(x * net.first(x).sigmoid())},
    "closure": {"prepare": close_over_a_parameter, "run": lambda net, x: net.last(net.scale(net.features(x)))},
    "forward hook": {"prepare": capture_features, "run": use_captured},
}
HOOKS = {
    "tensor": {"prepare": lambda net: net.first.weight.register_hook(lambda gradient: -gradient)},
    "method": {"prepare": lambda net: net.first.weight.register_hook(net.halve)},
    "closure": {"prepare": lambda net: net.first.bias.register_hook(lambda gradient: gradient + net.first.bias.data)},
    "object": {"prepare": lambda net: net.first.weight.register_hook(Decay(net.first))},
    "default argument": {"prepare": decay_by_default_arguments},
    "post-accumulate": {"prepare": mask_by_attribute},
    "module": {"prepare": lambda net: net.last.register_full_backward_hook(lambda _, grads, __: (-grads[0],))},
    "module, before": {"prepare": lambda net: net.last.register_full_backward_pre_hook(lambda _, grads: (-grads[0],))},
    "activation": {"run": clip_activation_gradients},
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*is deprecated", "ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_trains_as_in_a_plain_loop_also_in_another_process(name):
    assert_trains_as_in_a_plain_loop(partial(Net, **IDIOMS[name]), floats(6), pickled=True)


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize("name", HOOKS)
def test_gradient_hooks_work_as_in_a_plain_loop(name, pickled):
    plan = assert_trains_as_in_a_plain_loop(partial(Net, **HOOKS[name]), floats(6), pickled=pickled)
    assert "gradient hooks" in plan.dropped["stack"]


def test_a_hook_on_a_model_of_stock_layers_is_called_in_every_step():
    def hooked(shape, n_classes):
        model = nn.Sequential(nn.Linear(6, n_classes))
        model[0].bias.register_hook(lambda gradient: gradient * 3)
        return model

    assert not assert_trains_as_in_a_plain_loop(hooked, floats(6)).replay


def test_view_on_the_activations_of_a_convolution():
    def run(net, x):
        return net.last(net.conv(x).view(len(x), -1))

    factory = partial(Net, prepare=add(conv=partial(nn.Conv2d, 2, 3, (4, 3))), run=run)
    assert not assert_trains_as_in_a_plain_loop(factory, floats(2, 4, 4)).channels_last


Outputs = namedtuple("Outputs", "side logits")


@dataclass
class Prediction:
    side: torch.Tensor
    logits: torch.Tensor
    loss: None = None


# Each packs the main and the side logits, and unpacks them again.
CONTAINERS = {
    "tuple": (lambda main, side: (main, side), lambda out: out),
    "nested": (lambda main, side: (main[:, :1], main, [side]), lambda out: (out[1], out[2][0])),
    "named tuple": (lambda main, side: Outputs(side, main), lambda out: (out.logits, out.side)),
    "dict": (lambda main, side: {"side": side, "logits": main}, lambda out: (out["logits"], out["side"])),
    "dataclass": (lambda main, side: Prediction(side, main), lambda out: (out.logits, out.side)),
    "object": (lambda main, side: SimpleNamespace(side=side, logits=main), lambda out: (out.logits, out.side)),
}


@pytest.mark.parametrize("only_in_training", [True, False])
@pytest.mark.parametrize("container", CONTAINERS)
def test_logits_that_appear_only_in_training_get_an_auxiliary_loss(container, only_in_training):
    pack, unpack = CONTAINERS[container]

    def run(net, x):
        main = net.last(net.features(x))
        return main if only_in_training and not net.training else pack(main, net.side(x))

    def loss(output, labels):
        main, side = unpack(output)
        return main_loss(main, labels) + (0.3 * main_loss(side, labels) if only_in_training else 0)

    factory = partial(Net, prepare=add(side=partial(nn.Linear, 6, CLASSES)), run=run)
    assert_trains_as_in_a_plain_loop(factory, floats(6), loss)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("bag", [False, True])
def test_token_ids_reach_an_embedding_as_integers(bag, sparse):
    def factory(shape, n_classes):
        if bag:
            return nn.Sequential(nn.EmbeddingBag(20, 4, sparse=sparse), nn.Linear(4, n_classes))
        return nn.Sequential(nn.Embedding(20, 4, sparse=sparse), nn.Flatten(), nn.Linear(20, n_classes))

    assert_trains_as_in_a_plain_loop(factory, np.random.default_rng(0).integers(0, 20, (ROWS, 5)))


def without_randomness(model):
    for layer in model.modules():
        if isinstance(layer, nn.Dropout) or type(layer).__name__ == "StochasticDepth":
            layer.p = 0.0
    return model


def torchvision_loss(output, labels):
    main, *auxiliary = output if isinstance(output, tuple) else (output,)
    return main_loss(main, labels) + 0.3 * sum(main_loss(logits, labels) for logits in auxiliary)


@pytest.mark.parametrize(
    ("name", "options", "accelerate", "tolerance"),
    [
        ("googlenet", {"init_weights": False}, "0", 1e-3),
        # Another memory layout rounds differently, and a ReLU that this tips over changes a deep network's gradient.
        ("shufflenet_v2_x0_5", {}, "1", 0.1),
        ("mobilenet_v3_small", {}, "1", 0.1),
    ],
)
def test_torchvision_s_models_train_as_in_a_plain_loop(name, options, accelerate, tolerance, monkeypatch):
    from torchvision.models import get_model

    def factory(shape, n_classes):
        return without_randomness(get_model(name, num_classes=n_classes, **options))

    monkeypatch.setenv("FLKIT_ACCELERATE", accelerate)
    assert_trains_as_in_a_plain_loop(factory, floats(3, 48, 48)[:4], torchvision_loss, steps=1, tolerance=tolerance)
