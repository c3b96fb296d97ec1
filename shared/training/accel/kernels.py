"""The functions of stock layers, rearranged to suit a CPU's vector units. Images are in channels-last layout."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
# The widest element that torch can copy, in bytes.
_WORD_BYTES = torch.complex128.itemsize
_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right.T + bias`, by oneDNN. torch sends fp32 products to MKL, at half the speed on AMD's CPUs."""
    onednn_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    # oneDNN has no bf16 product without AVX-512, and a run that began in bf16 may be resumed on such a CPU.
    if onednn_linear is None or (left.dtype == torch.bfloat16 and not _HAS_AVX512):
        return functional.linear(left, right, bias)
    result: Tensor = onednn_linear.default(left, right, bias, "none", [], "")
    return result


class Dense(torch.autograd.Function):
    """A linear layer on a batch of rows, whose three products all go through `product`."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        rows, weight = ctx.saved_tensors
        grad_output = grad_outputs[0]
        grad_rows = product(grad_output, weight.T) if ctx.needs_input_grad[0] else None
        return grad_rows, product(grad_output.T, rows.T), grad_output.sum(0)


class ConvReluPool(torch.autograd.Function):
    """A size-keeping convolution, ReLU and 2 × 2 average pooling, for channels too few to fill a vector register.

    Two lines of the output are computed at once, as twice the channels, by a kernel one line taller that holds the
    weights twice. Each pooling window is then a run of neighbouring numbers, and pooling is a small matrix product.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows, in_channels, height, width = images.shape
        out_channels, _, size, _ = weight.shape
        kernel = images.new_zeros(2 * out_channels, size + 1, size, in_channels)
        _weight_slots(kernel).copy_(weight)

        # Where the sizes allow, pairs of input lines become channels too, which makes their gradient thrice as fast.
        ctx.pairs_input_lines = size % 4 == 1 and in_channels * images.itemsize % _WORD_BYTES == 0
        if ctx.pairs_input_lines:
            pixels = images.permute(0, 2, 3, 1)
            images = _transpose_blocks(pixels, 2, width, (rows, height // 2, width, 2 * in_channels))
            kernel = _transpose_blocks(kernel, 2, size, (2 * out_channels, size // 2 + 1, size, 2 * in_channels))
            settings = _convolution_settings(stride=(1, 1), padding=(size // 4, size // 2))
        else:
            kernel = kernel.permute(0, 3, 1, 2)
            settings = _convolution_settings(stride=(2, 1), padding=(size // 2, size // 2))

        activations = aten.convolution.default(images, kernel, torch.cat((bias, bias)).to(images.dtype), *settings)
        activations = activations.contiguous(memory_format=torch.channels_last).relu_()
        ctx.saved = images, kernel, activations, settings, in_channels
        windows = activations.permute(0, 2, 3, 1).view(-1, 4 * out_channels)
        pooled = product(windows, _averaging_matrix(out_channels, activations.dtype))
        return pooled.view(rows, height // 2, width // 2, out_channels).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        images, kernel, activations, settings, in_channels = ctx.saved
        rows, double_channels, half_height, width = activations.shape
        out_channels = double_channels // 2
        size = kernel.shape[3]

        grad_pooled = grad_outputs[0].permute(0, 2, 3, 1).reshape(-1, out_channels)
        grad_windows = grad_pooled @ _averaging_matrix(out_channels, activations.dtype)
        grad_activations = grad_windows.as_strided(activations.shape, activations.stride())
        aten.threshold_backward.grad_input(grad_activations, activations, 0, grad_input=grad_activations)
        wanted = (ctx.needs_input_grad[0], True, True)
        grad_images, grad_kernel, grad_bias = aten.convolution_backward.default(
            grad_activations, images, kernel, (double_channels,), *settings, wanted
        )

        if ctx.pairs_input_lines:
            kernel_shape = (double_channels, size + 1, size, in_channels)
            grad_kernel = _transpose_blocks(grad_kernel.permute(0, 2, 3, 1), size, 2, kernel_shape)
            if grad_images is not None:
                images_shape = (rows, 2 * half_height, width, in_channels)
                grad_images = _transpose_blocks(grad_images.permute(0, 2, 3, 1), width, 2, images_shape)
        grad_weight = _weight_slots(grad_kernel.permute(0, 2, 3, 1).contiguous()).sum(0, dtype=torch.float32)
        return grad_images, grad_weight, grad_bias.view(2, -1).sum(0, dtype=torch.float32)


class ReluMaxPool(torch.autograd.Function):
    """ReLU and 2 × 2 max pooling, on the numbers' bits. torch's own pooling widens each to find an int64 index.

    Positive floats compare as their bits do, and after the ReLU the order of the others does not matter.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor) -> Tensor:
        even_height = images.shape[2] // 2 * 2
        even_width = images.shape[3] // 2 * 2
        bits = _as_integers(images[:, :, :even_height, :even_width])
        ctx.first_wins = []
        for axis in (2, 3):
            first, second = _even_and_odd(bits, axis)
            bits = torch.maximum(first, second)
            if ctx.needs_input_grad[0]:
                ctx.first_wins.append(torch.ge(first, second, out=torch.empty_like(bits)))
        if ctx.needs_input_grad[0]:
            ctx.shape = images.shape
            ctx.positive = torch.gt(bits, 0, out=torch.empty_like(bits))
        return bits.clamp_min_(0).view(images.dtype).clone()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Tensor:
        upper_wins, left_wins = ctx.first_wins
        bits = ctx.positive * _as_integers(grad_outputs[0])
        grad_lines = torch.empty_like(upper_wins)
        grad_images = torch.empty(ctx.shape, dtype=bits.dtype, memory_format=torch.channels_last)
        height = 2 * grad_lines.shape[2]
        width = grad_lines.shape[3]
        if grad_images.shape[2:] != (height, width):  # An odd last line or column was left out.
            grad_images.zero_()
        # Undo the two maxima in turn. Of each pair, the winner gets the gradient and the other gets zero.
        for axis, first_wins, target in (
            (3, left_wins, grad_lines),
            (2, upper_wins, grad_images[..., :height, :width]),
        ):
            first, second = _even_and_odd(target, axis)
            torch.mul(bits, first_wins, out=first)
            torch.sub(bits, first, out=second)
            bits = target
        return grad_images.view(grad_outputs[0].dtype)


def _convolution_settings(stride: tuple[int, int], padding: tuple[int, int]) -> tuple[Any, ...]:
    """Return the stride, padding, dilation, transposition, output padding and groups, as ATen takes them."""
    return stride, padding, (1, 1), False, (0, 0), 1


def _as_integers(numbers: Tensor) -> Tensor:
    return numbers.view(_INTEGER_OF_SIZE[numbers.itemsize])


def _even_and_odd(images: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Return views of the even and of the odd lines or columns."""
    return torch.unflatten(images, axis, (-1, 2)).unbind(axis + 1)


def _weight_slots(kernel: Tensor) -> Tensor:
    """Return a view of the two places in the tall kernel that hold the weights, the second one line lower."""
    double_channels, _, size, in_channels = kernel.shape
    out_channels = double_channels // 2
    channel_stride, line_stride, pixel_stride, _ = kernel.stride()
    slot_stride = out_channels * channel_stride + line_stride
    shape = (2, out_channels, in_channels, size, size)
    return kernel.as_strided(shape, (slot_stride, channel_stride, 1, line_stride, pixel_stride))


def _transpose_blocks(pixels: Tensor, first: int, second: int, shape: tuple[int, int, int, int]) -> Tensor:
    """Transpose each `first` × `second` block of pixels. The result has `shape`, but with its channels second."""
    blocks = pixels.contiguous().view(shape[0] * min(shape[1], pixels.shape[1]), first, second, -1)
    words = blocks.view(torch.complex128).transpose(1, 2).contiguous()
    return words.view(pixels.dtype).view(shape).permute(0, 3, 1, 2)


@cache
def _averaging_matrix(channels: int, dtype: torch.dtype) -> Tensor:
    """Return the matrix that averages four pixels, laid end to end, channel by channel."""
    return torch.eye(channels, dtype=dtype).repeat(1, 4) / 4
