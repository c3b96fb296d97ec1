"""The figures of a data set and of a partition. Each function draws on `ax` and returns it."""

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
CLASSES_PER_BLOCK = 50  # Of a sample grid, whose blocks stand side by side.
_GAP = 3  # The room for class names between two blocks, in image widths.


def class_histogram(table: pd.DataFrame, ax: Axes) -> Axes:
    """Draw the rows of each class, stacked by split. `table` has one row per class and one column per split."""
    _stack(table.to_numpy(), PALETTE, list(table.columns), ax)
    legend_above(ax, ncols=3)
    if len(table) <= MOST_LABELS:
        ax.set_xticks(range(len(table)), map(short, table.index), rotation=45, ha="right", rotation_mode="anchor")
    return tidy(ax, "class", "rows")


def sample_grid(images: Array, labels: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Draw one row of sample images per class."""
    pixels = _as_squares(images)
    per_class = int(np.bincount(labels).max())
    for label, name in enumerate(classes[:MOST_SHOWN]):
        block, top = divmod(label, CLASSES_PER_BLOCK)
        left = block * (per_class + _GAP)
        strip = pixels[labels == label]
        extent = (left, left + len(strip), top + 0.94, top)
        ax.imshow(np.hstack(list(strip)), extent=extent, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        ax.text(left - 0.2, top + 0.5, short(name), ha="right", va="center", fontsize=9)
    ax.set(xlim=(-_GAP / 2, left + per_class), ylim=(min(len(classes), CLASSES_PER_BLOCK), 0))
    ax.set_axis_off()
    return ax


def bubbles(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Draw a bubble for each client and class, whose area is that client's rows of the class."""
    shown = counts[:MOST_SHOWN, :MOST_SHOWN]
    box = ax.get_window_extent()
    points_per_pixel = 72 / ax.figure.dpi
    widest = points_per_pixel * min(box.width / len(shown), box.height / shown.shape[1], 40)
    widest = max(widest, 6)  # In a dense chart, the few large bubbles may overlap so that the rest show.
    clients, labels = np.nonzero(shown)
    ax.scatter(clients, labels, widest**2 * shown[clients, labels] / shown.max(), PALETTE[0], alpha=0.7, linewidths=0)
    ax.set(xlim=(-0.7, len(shown) - 0.3), ylim=(shown.shape[1] - 0.3, -0.7))
    ax.set_title(f"the largest bubble is {shown.max():,} rows", fontsize="small", loc="right")
    _number_ticks(len(shown), ax)
    if len(classes) <= MOST_LABELS:
        ax.set_yticks(range(len(classes)), map(short, classes))
    return tidy(ax, _axis_label("client", counts.shape[0]), _axis_label("class", counts.shape[1]))


def stacked_bars(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Draw each client's mix of classes. If the palette has too few colours, they come from a colour map."""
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
    """Draw each client's number of training rows."""
    sizes = counts.sum(axis=1)
    _stack(sizes[:, None], PALETTE, [None], ax)
    ax.axhline(sizes.mean(), color="black", linestyle=":", label="an even share")
    legend_above(ax)
    return tidy(ax, "client", "training rows")


def _as_squares(images: Array) -> Array:
    """Bring images to the range 0 to 1 with their channels last, and pad them to squares with white."""
    channels = 3 if images.shape[1] >= 3 else 1
    pixels = images.transpose(0, 2, 3, 1)[..., :channels].astype(float)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    missing = [max(pixels.shape[1:3]) - side for side in pixels.shape[1:3]]
    margins = [(length // 2, length - length // 2) for length in missing]
    return np.pad(pixels, [(0, 0), *margins, (0, 0)], constant_values=1)


def _axis_label(what: str, count: int) -> str:
    return f"{what} (the first {MOST_SHOWN})" if count > MOST_SHOWN else what


def _stack(heights: Array, colours: Sequence[object], names: Sequence[str | None], ax: Axes) -> None:
    """Draw stacked bars as one shape per layer, since separate rectangles take minutes for many clients and classes."""
    has_gaps = len(heights) <= 60
    half_width = 0.4 if has_gaps else 0.5
    edges = (np.arange(len(heights))[:, None] + [-half_width, half_width]).ravel()
    tops = heights.cumsum(axis=1)
    for layer, name in enumerate(names):
        top = np.repeat(tops[:, layer], 2)
        bottom = top - np.repeat(heights[:, layer], 2)
        if has_gaps:  # Every second step of the shape lies between two bars.
            bottom[1::2] = 0
            top[1::2] = 0
        ax.fill_between(edges, bottom, top, step="post", color=colours[layer], linewidth=0, label=name and short(name))
    ax.set(xlim=(-0.7, len(heights) - 0.3), ylim=(0, None))
    _number_ticks(len(heights), ax)


def _number_ticks(count: int, ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(12 if count <= 12 else "auto", integer=True, min_n_ticks=1))
