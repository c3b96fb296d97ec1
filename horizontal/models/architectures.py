"""The built-in networks. Each function takes (input_shape, n_classes) and returns a network that gives logits."""

import copy
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from .tabular import TabularNetwork

Shape = tuple[int, ...]
Factory = Callable[[Shape, int], nn.Module]


def course_cnn(shape: Shape, n_classes: int) -> nn.Module:
    """Build the course's network: three narrow convolutions, then three linear layers with dropout."""
    features = [nn.Conv2d(shape[0], 8, 7, padding="same"), nn.ReLU(), nn.AvgPool2d(2)]
    features += [nn.Conv2d(8, 16, 5, padding="same"), nn.ReLU(), nn.AvgPool2d(2)]
    features += [nn.Conv2d(16, 32, 3, padding="same"), nn.ReLU(), nn.Flatten()]
    head = [nn.Dropout(0.3), nn.Linear(_output_width(features, shape), 128), nn.ReLU()]
    head += [nn.Dropout(0.3), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, n_classes)]
    return _named_sequence(features + head)


def cifar10_cnn(shape: Shape, n_classes: int) -> nn.Module:
    """Build the participant-failures paper's network for CIFAR-10: three convolutions and two linear layers."""
    features = [nn.Conv2d(shape[0], 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()]
    head = _dense_layers(_output_width(features, shape), 64, n_classes)
    return _with_keras_defaults(_named_sequence(features + head))


def cifar100_cnn(shape: Shape, n_classes: int) -> nn.Module:
    """Build that paper's network for CIFAR-100: six convolutions with BatchNorm, and two linear layers."""
    features: list[nn.Module] = []
    for channels in (shape[0], 64, 64):
        features += [nn.Conv2d(channels, 64, 3, padding="same"), nn.BatchNorm2d(64), nn.ReLU()]
        features += [nn.Conv2d(64, 64, 3, padding="same"), nn.BatchNorm2d(64), nn.ReLU()]
        features += [nn.MaxPool2d(2), nn.Dropout(0.2)]
    features.append(nn.Flatten())
    head = [nn.Linear(_output_width(features, shape), 128), nn.ReLU(), nn.BatchNorm1d(128), nn.Linear(128, n_classes)]
    return _with_keras_defaults(_named_sequence(features + head))


def lenet(shape: Shape, n_classes: int) -> nn.Module:
    """Build LeNet-5, with ReLU and max pooling."""
    features = [nn.Conv2d(shape[0], 6, 5), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    head = _dense_layers(_output_width(features, shape), 120, 84, n_classes)
    return _named_sequence(features + head)


def mlp(shape: Shape, n_classes: int) -> nn.Module:
    """Build a perceptron with two hidden layers of 200 units, which takes inputs of any shape."""
    return _named_sequence([nn.Flatten(), *_dense_layers(math.prod(shape), 200, 200, n_classes)])


TABULAR = "tabular"
ARCHITECTURES: dict[str, Factory] = {
    "course-cnn": course_cnn,
    "cifar10-cnn": cifar10_cnn,
    "cifar100-cnn": cifar100_cnn,
    "lenet": lenet,
    "mlp": mlp,
    TABULAR: TabularNetwork,
}
# The values of `--model` that leave the choice of an architecture to the data.
BY_DATA = (None, "paper-cnn")


def suited(shape: Shape, n_classes: int, *, paper: bool) -> str:
    """Choose an architecture for the data: the course's CNN, or with `paper` one of the participant-failures paper's.

    Rows that are not images, and images too small for the poolings, get the MLP.
    """
    smallest_side = 18 if paper else 9
    if len(shape) != 3 or min(shape[1:]) < smallest_side:
        return "mlp"
    if not paper:
        return "course-cnn"
    return "cifar10-cnn" if n_classes <= 20 else "cifar100-cnn"


def from_torchvision(name: str, shape: Shape, n_classes: int) -> nn.Module:
    """Build one of torchvision's classifiers, untrained.

    GoogLeNet and Inception come without their auxiliary heads, since Inception's fails on images under 299 pixels.
    """
    from torchvision.models import get_model

    options = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    model: nn.Module = get_model(name, num_classes=n_classes, **options)
    if shape[0] == 1:  # Unlike a wrapper, a hook keeps the weights' names those of torchvision's own model.
        model.register_forward_pre_hook(_grey_to_rgb)
    return model


def _grey_to_rgb(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].expand(-1, 3, -1, -1)


def _dense_layers(*widths: int) -> list[nn.Module]:
    """Return linear layers of these widths, with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


@torch.no_grad()
def _output_width(layers: list[nn.Module], shape: Shape) -> int:
    """Return how many values these layers give for one input."""
    network = copy.deepcopy(nn.Sequential(*layers)).eval()
    return int(network(torch.zeros(1, *shape)).shape[1])


def _named_sequence(layers: list[nn.Module]) -> nn.Sequential:
    """Chain the layers under the names conv1, relu1, ..., linear3, by which users can pick personal ones."""
    counts: Counter[str] = Counter()
    named: OrderedDict[str, nn.Module] = OrderedDict()
    for layer in layers:
        kind = type(layer).__name__.lower().removesuffix("1d").removesuffix("2d")
        counts[kind] += 1
        named[f"{kind}{counts[kind]}"] = layer
    return nn.Sequential(named)


def _with_keras_defaults(model: nn.Sequential) -> nn.Sequential:
    """Give the model Keras's initial weights and BatchNorm settings, as the participant-failures paper used Keras."""
    for layer in model:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 0.01
            layer.eps = 1e-3
    return model
