"""Stock layers' functions, rearranged to suit a CPU's vector units. Tensors here are in channels-last layout."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
# The widest element that torch can copy, in bytes.
_WORD = torch.complex128.itemsize
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias, by oneDNN. torch sends fp32 products to MKL, at half the speed on AMD's processors."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")
    return result


class Dense(torch.autograd.Function):
    """A linear layer on a batch of rows."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (rows, weight) = ctx.saved_tensors
        (gradient,) = gradients
        to_rows = product(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return to_rows, product(gradient.T, rows.T), gradient.sum(0)


class ConvReluPool(torch.autograd.Function):
    """A size-keeping convolution, ReLU and 2 × 2 average pooling, for channels too few to fill a vector register.

    Two output lines are computed at once, as twice the channels, by a kernel one line taller that holds the weights
    twice. Each pooling window is then a run of neighbouring numbers, and pooling is a small matrix product.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        (rows, inputs, height, width) = images.shape
        (outputs, _, size, _) = weight.shape
        kernel = images.new_zeros(2 * outputs, size + 1, size, inputs)
        _both_copies(kernel).copy_(weight)
        geometry = (2, 1), (size // 2, size // 2), (1, 1), False, (0, 0), 1
        ctx.paired = size % 4 == 1 and inputs * images.itemsize % _WORD == 0
        if ctx.paired:  # Input lines become channels as well, which makes their gradient three times as quick.
            images = _swap(images.permute(0, 2, 3, 1), 2, width, (rows, height // 2, width, 2 * inputs))
            kernel = _swap(kernel, 2, size, (2 * outputs, size // 2 + 1, size, 2 * inputs))
            geometry = (1, 1), (size // 4, size // 2), *geometry[2:]
        else:
            kernel = kernel.permute(0, 3, 1, 2)
        lines = aten.convolution.default(images, kernel, torch.cat((bias, bias)).to(images.dtype), *geometry)
        lines = lines.contiguous(memory_format=torch.channels_last).relu_()
        ctx.saved = images, kernel, lines, geometry, inputs
        pooled = product(lines.permute(0, 2, 3, 1).view(-1, 4 * outputs), _averager(outputs, lines.dtype))
        return pooled.view(rows, height // 2, width // 2, outputs).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        images, kernel, lines, geometry, inputs = ctx.saved
        (rows, doubled, half, width) = lines.shape
        size = kernel.shape[3]
        spread = gradients[0].permute(0, 2, 3, 1).reshape(-1, doubled // 2) @ _averager(doubled // 2, lines.dtype)
        gradient = spread.as_strided(lines.shape, lines.stride())
        aten.threshold_backward.grad_input(gradient, lines, 0, grad_input=gradient)
        to_images, to_kernel, to_bias = aten.convolution_backward.default(
            gradient, images, kernel, (doubled,), *geometry, (ctx.needs_input_grad[0], True, True)
        )
        if ctx.paired:
            to_kernel = _swap(to_kernel.permute(0, 2, 3, 1), size, 2, (doubled, size + 1, size, inputs))
            if to_images is not None:
                to_images = _swap(to_images.permute(0, 2, 3, 1), width, 2, (rows, 2 * half, width, inputs))
        to_weight = _both_copies(to_kernel.permute(0, 2, 3, 1).contiguous()).sum(0, dtype=torch.float32)
        return to_images, to_weight, to_bias.view(2, -1).sum(0, dtype=torch.float32)


class ReluMaxPool(torch.autograd.Function):
    """ReLU and 2 × 2 max pooling, on the numbers' bits. torch's own pooling widens each to find an int64 index.

    Positive floats compare as their bits do, and the ReLU makes the order of the others moot.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor) -> Tensor:
        bits = _bits(images[:, :, : images.shape[2] // 2 * 2, : images.shape[3] // 2 * 2])
        ctx.masks = []
        for axis in (2, 3):
            first, second = _alternate(bits, axis)
            bits = torch.maximum(first, second)
            if ctx.needs_input_grad[0]:
                ctx.masks.append(torch.ge(first, second, out=torch.empty_like(bits)))
        if ctx.needs_input_grad[0]:
            ctx.shape = images.shape
            ctx.positive = torch.gt(bits, 0, out=torch.empty_like(bits))
        return bits.clamp_min_(0).view(images.dtype).clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (by_line, by_pixel) = ctx.masks
        bits = ctx.positive * _bits(gradients[0])
        lines = torch.empty_like(by_line)
        whole = torch.empty(ctx.shape, dtype=bits.dtype, memory_format=torch.channels_last)
        height = 2 * lines.shape[2]
        width = lines.shape[3]
        if whole.shape[2:] != (height, width):
            whole.zero_()
        for axis, mask, target in ((3, by_pixel, lines), (2, by_line, whole[:, :, :height, :width])):
            first, second = _alternate(target, axis)
            torch.sub(bits, torch.mul(bits, mask, out=first), out=second)
            bits = target
        return whole.view(gradients[0].dtype)


def _bits(numbers: Tensor) -> Tensor:
    return numbers.view(_INTEGERS[numbers.itemsize])


def _alternate(images: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The even and the odd lines or columns."""
    return torch.unflatten(images, axis, (-1, 2)).unbind(axis + 1)


def _both_copies(kernel: Tensor) -> Tensor:
    """A view of the two places in the tall kernel where the weights stand, the second a line lower."""
    (doubled, _, size, inputs) = kernel.shape
    (per_output, line, pixel, _) = kernel.stride()
    shape = (2, doubled // 2, inputs, size, size)
    return kernel.as_strided(shape, (doubled // 2 * per_output + line, per_output, 1, line, pixel))


def _swap(pixels: Tensor, first: int, second: int, shape: tuple[int, int, int, int]) -> Tensor:
    """Transpose each `first` × `second` block of pixels, and return the result, of `shape`, with channels second."""
    blocks = pixels.contiguous().view(shape[0] * min(shape[1], pixels.shape[1]), first, second, -1)
    words = blocks.view(torch.complex128).transpose(1, 2).contiguous()
    return words.view(pixels.dtype).view(shape).permute(0, 3, 1, 2)


@cache
def _averager(channels: int, dtype: torch.dtype) -> Tensor:
    return torch.eye(channels, dtype=dtype).repeat(1, 4) / 4
