"""Quicker CPU execution of stock layers, in any model. The function and the parameter names stay the same."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Below this many weights, setting up a bf16 product takes longer than the fp32 product.
_SMALL_LINEAR = 20_000
# The widest element that torch can copy, in bytes.
_WORD = torch.complex128.itemsize
# Their backward pass does not read their output, so a ReLU may overwrite it.
_OVERWRITABLE = (nn.Conv2d, nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d)


def quicken(model: nn.Module) -> None:
    """Swap layers in place. Subclasses of the stock layers are left alone, since they may do anything."""
    for sequence in [module for module in model.modules() if type(module) is nn.Sequential]:
        for index, (before, layer) in enumerate(pairwise(list(sequence)), start=1):
            if type(layer) is nn.ReLU and type(before) in _OVERWRITABLE:
                sequence[index] = nn.ReLU(inplace=True)
    for module in model.modules():
        if type(module) is nn.Dropout and 0 < module.p < 0.999 and not module.inplace:
            module.__class__ = _Dropout
        elif type(module) is nn.Linear and module.weight.numel() < _SMALL_LINEAR:
            module.__class__ = _SmallLinear
        elif type(module) is nn.Flatten:
            module.__class__ = _Flatten
        elif type(module) is nn.AvgPool2d and _halves(module):
            module.__class__ = _AvgPool


def _halves(pool: nn.AvgPool2d) -> bool:
    return {pool.kernel_size, pool.stride} <= {2, (2, 2)} and not pool.padding and not pool.divisor_override


class _Dropout(nn.Dropout):
    """Takes four 16-bit draws from each random word, where `bernoulli_` spends a word on one."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        mask, dropped = torch.empty_like(input), round(self.p * 2**16)
        words = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        torch.ge(words.view(torch.int16).as_strided(mask.shape, mask.stride()), dropped - 2**15, out=mask)
        return input * mask.mul_(2**16 / (2**16 - dropped))


class _SmallLinear(nn.Linear):
    """Stays in fp32 under autocast."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float())


class _Flatten(nn.Flatten):
    """Hands its gradient back in its input's layout. Element-wise kernels crawl over mixed ones."""

    def forward(self, input: Tensor) -> Tensor:
        if input.requires_grad and _channels_last(input):
            input.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return super().forward(input)


class _AvgPool(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        if (
            not _channels_last(input)
            or input.shape[1] * input.itemsize % _WORD
            or input.shape[2] % 2
            or input.shape[3] % 2
        ):
            return super().forward(input)
        pooled: Tensor = _Halve.apply(input)
        return pooled


def _channels_last(tensor: Tensor) -> bool:
    return tensor.ndim == 4 and tensor.is_contiguous(memory_format=torch.channels_last)


class _Halve(torch.autograd.Function):
    """2 × 2 average pooling. With few channels, torch's own handles one number at a time."""

    @staticmethod
    def forward(ctx: Any, images: Tensor) -> Tensor:
        channels = images.shape[1]
        return functional.conv2d(images, images.new_full((channels, 1, 2, 2), 0.25), stride=2, groups=channels)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        pixels = (gradients[0].permute(0, 2, 3, 1) * 0.25).contiguous()
        rows, height, width, channels = pixels.shape
        words = pixels.view(torch.complex128)
        lines = torch.stack((words, words), dim=3).view(rows * height, -1)
        return (
            torch.cat((lines, lines), dim=1)
            .view(pixels.dtype)
            .view(rows, 2 * height, 2 * width, channels)
            .permute(0, 3, 1, 2)
        )
