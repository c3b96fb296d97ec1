"""The built-in networks. Each is called with (input_shape, n_classes) and gives logits."""

import copy
import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]
Factory = Callable[[Shape, int], nn.Module]


def course_cnn(shape: Shape, n_classes: int) -> nn.Module:
    features = [
        *(nn.Conv2d(shape[0], 8, 7, padding="same"), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 5, padding="same"), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding="same"), nn.ReLU(), nn.Flatten()),
    ]
    return _named(
        *features,
        *(nn.Dropout(0.3), nn.Linear(_width(features, shape), 128), nn.ReLU()),
        *(nn.Dropout(0.3), nn.Linear(128, 64), nn.ReLU()),
        nn.Linear(64, n_classes),
    )


def cifar10_cnn(shape: Shape, n_classes: int) -> nn.Module:
    features = [
        *(nn.Conv2d(shape[0], 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
    ]
    return _as_keras(_named(*features, *_dense(_width(features, shape), 64, n_classes)))


def cifar100_cnn(shape: Shape, n_classes: int) -> nn.Module:
    features: list[nn.Module] = []
    for channels in (shape[0], 64, 64):
        features += [nn.Conv2d(channels, 64, 3, padding="same"), nn.BatchNorm2d(64), nn.ReLU()]
        features += [nn.Conv2d(64, 64, 3, padding="same"), nn.BatchNorm2d(64), nn.ReLU()]
        features += [nn.MaxPool2d(2), nn.Dropout(0.2)]
    features.append(nn.Flatten())
    head = [nn.Linear(_width(features, shape), 128), nn.ReLU(), nn.BatchNorm1d(128), nn.Linear(128, n_classes)]
    return _as_keras(_named(*features, *head))


def lenet(shape: Shape, n_classes: int) -> nn.Module:
    features = [
        *(nn.Conv2d(shape[0], 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
    ]
    return _named(*features, *_dense(_width(features, shape), 120, 84, n_classes))


def mlp(shape: Shape, n_classes: int) -> nn.Module:
    return _named(nn.Flatten(), *_dense(math.prod(shape), 200, 200, n_classes))


ARCHITECTURES: dict[str, Factory] = {
    "course-cnn": course_cnn,
    "cifar10-cnn": cifar10_cnn,
    "cifar100-cnn": cifar100_cnn,
    "lenet": lenet,
    "mlp": mlp,
}
BY_DATA = (None, "paper-cnn")


def suited(shape: Shape, n_classes: int, *, paper: bool) -> str:
    """The course's network or one of the failure paper's, where its poolings leave enough of the image."""
    if len(shape) != 3 or min(shape[1:]) < (18 if paper else 9):
        return "mlp"
    return "course-cnn" if not paper else "cifar10-cnn" if n_classes <= 20 else "cifar100-cnn"


def from_torchvision(name: str, shape: Shape, n_classes: int) -> nn.Module:
    """Untrained, and with no auxiliary heads, whose extra outputs the loss could not take."""
    from torchvision.models import get_model

    extra = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    model: nn.Module = get_model(name, num_classes=n_classes, **extra)
    if shape[0] == 1:  # A hook keeps the weights' names those of torchvision's own model.
        model.register_forward_pre_hook(_grey_to_rgb)
    return model


def _grey_to_rgb(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].expand(-1, 3, -1, -1)


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return layers[:-1]


@torch.no_grad()
def _width(features: list[nn.Module], shape: Shape) -> int:
    return int(copy.deepcopy(nn.Sequential(*features)).eval()(torch.zeros(1, *shape)).shape[1])


def _named(*layers: nn.Module) -> nn.Sequential:
    """Layers named conv1, relu1, ..., linear3, for users to pick FedPer's from."""
    kinds = [type(layer).__name__.lower().removesuffix("1d").removesuffix("2d") for layer in layers]
    names = [f"{kind}{kinds[: index + 1].count(kind)}" for index, kind in enumerate(kinds)]
    return nn.Sequential(OrderedDict(zip(names, layers, strict=True)))


def _as_keras(model: nn.Sequential) -> nn.Sequential:
    """The participant-failures paper built its networks with Keras's defaults."""
    for layer in model:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 0.01
            layer.eps = 1e-3
    return model
