"""Figures of a data set and of a partition. Each takes an `ax` and returns it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from ...shared.arrays import Array
from ...shared.reporting.figures import MOST_LABELS, PALETTE, legend_above, legend_beside, short, tidy

MOST_SHOWN = 100  # Classes in a sample grid; clients or classes in a bubble chart.
ROWS_A_BLOCK = 50
_GAP = 3  # Between two blocks of samples, in images, for the class names.


def class_histogram(table: pd.DataFrame, ax: Axes) -> Axes:
    """`table` has a row a class and a column a split."""
    _stack(table.to_numpy(), PALETTE, list(table.columns), ax)
    legend_above(ax, ncols=3)
    if len(table) <= MOST_LABELS:
        ax.set_xticks(range(len(table)), map(short, table.index), rotation=45, ha="right", rotation_mode="anchor")
    return tidy(ax, "class", "rows")


def sample_grid(images: Array, labels: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """A row of samples a class, in blocks side by side where there are many."""
    pixels = images.transpose(0, 2, 3, 1)[..., : 3 if images.shape[1] >= 3 else 1].astype(float)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    spare = [max(pixels.shape[1:3]) - side for side in pixels.shape[1:3]]
    pixels = np.pad(pixels, [(0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)], constant_values=1)
    each = int(np.bincount(labels).max())
    for label, name in enumerate(classes[:MOST_SHOWN]):
        block, top = divmod(label, ROWS_A_BLOCK)
        left = block * (each + _GAP)
        strip = pixels[labels == label]
        extent = (left, left + len(strip), top + 0.94, top)
        ax.imshow(np.hstack(list(strip)), extent=extent, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        ax.text(left - 0.2, top + 0.5, short(name), ha="right", va="center", fontsize=9)
    ax.set(xlim=(-_GAP / 2, left + each), ylim=(min(len(classes), ROWS_A_BLOCK), 0))
    ax.set_axis_off()
    return ax


def bubbles(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """A bubble's area is the client's rows of the class."""
    shown = counts[:MOST_SHOWN, :MOST_SHOWN]
    box = ax.get_window_extent()
    widest = 72 / ax.figure.dpi * min(box.width / len(shown), box.height / shown.shape[1], 40)
    widest = max(widest, 6)  # In a dense chart, the few large bubbles may overlap so that the rest show.
    clients, labels = np.nonzero(shown)
    ax.scatter(clients, labels, widest**2 * shown[clients, labels] / shown.max(), PALETTE[0], alpha=0.7, linewidths=0)
    ax.set(xlim=(-0.7, len(shown) - 0.3), ylim=(shown.shape[1] - 0.3, -0.7))
    ax.set_title(f"the largest bubble is {shown.max():,} rows", fontsize="small", loc="right")
    _number_ticks(len(shown), ax)
    if len(classes) <= MOST_LABELS:
        ax.set_yticks(range(len(classes)), map(short, classes))
    names = (
        f"{what} (the first {MOST_SHOWN})" if n > MOST_SHOWN else what
        for what, n in zip(("client", "class"), counts.shape, strict=True)
    )
    return tidy(ax, *names)


def stacked_bars(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Each client's mix of classes. Beyond the palette, classes take their colours from a scale."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    if len(classes) <= len(PALETTE):
        _stack(shares, PALETTE, classes, ax)
        legend_beside(ax, reverse=True)
    else:
        scale = ScalarMappable(Normalize(0, len(classes) - 1), colormaps["viridis"])
        _stack(shares, [tuple(colour) for colour in scale.to_rgba(np.arange(len(classes)))], classes, ax)
        ax.figure.colorbar(scale, ax=ax, label="class")
    ax.set_ylim(0, 1)
    return tidy(ax, "client", "share of the client's rows")


def quantities(counts: Array, ax: Axes) -> Axes:
    sizes = counts.sum(axis=1)
    _stack(sizes[:, None], PALETTE, [None], ax)
    ax.axhline(sizes.mean(), color="black", linestyle=":", label="an even share")
    legend_above(ax)
    return tidy(ax, "client", "training rows")


def _stack(heights: Array, colours: Sequence[object], names: Sequence[str | None], ax: Axes) -> None:
    """One shape a layer, since a rectangle a bar takes minutes for many clients and classes."""
    half = 0.4 if len(heights) <= 60 else 0.5
    edges = (np.arange(len(heights))[:, None] + [-half, half]).ravel()
    tops = heights.cumsum(axis=1)
    for layer, name in enumerate(names):
        bottom, top = np.repeat([(tops - heights)[:, layer], tops[:, layer]], 2, axis=1)
        if half < 0.5:  # Nothing between the bars.
            bottom[1::2] = top[1::2] = 0
        ax.fill_between(edges, bottom, top, step="post", color=colours[layer], linewidth=0, label=name and short(name))
    ax.set(xlim=(-0.7, len(heights) - 0.3), ylim=(0, None))
    _number_ticks(len(heights), ax)


def _number_ticks(count: int, ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(12 if count <= 12 else "auto", integer=True, min_n_ticks=1))
