"""Networks as users write them, with classes and functions that none of flkit's quick layers knows."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Tutorial(nn.Module):
    """Two convolutions and two linear layers, joined by functions."""

    def __init__(self, shape: tuple[int, ...], n_classes: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(shape[0], 16, 5, padding=2)
        self.second = nn.Conv2d(16, 32, 5, padding=2)
        self.hidden = nn.Linear(32 * (shape[1] // 4) * (shape[2] // 4), 100)
        self.last = nn.Linear(100, n_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(functional.relu(self.first(x)), 2)
        x = functional.max_pool2d(functional.relu(self.second(x)), 2)
        return self.last(functional.dropout(functional.relu(self.hidden(torch.flatten(x, 1))), 0.2, self.training))


class Residual(nn.Module):
    """A strided stem and two residual blocks, with BatchNorm and GELU."""

    def __init__(self, shape: tuple[int, ...], n_classes: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(shape[0], 24, 4, stride=2, padding=1)
        self.last = nn.Linear(24 * 4, n_classes)
        self.convs = nn.ModuleList(nn.Conv2d(24, 24, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(24) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + functional.gelu(norm(conv(x)))
        return self.last(functional.adaptive_avg_pool2d(x, 2).flatten(1))
