"""Figures that both packages draw. Each takes an `ax` and returns it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .arrays import Array

# Paul Tol's "muted" scheme after Okabe and Ito's blue and vermilion; both are safe for colour-blind readers.
PALETTE = ("#0072B2", "#D55E00", "#44AA99", "#AA4499", "#999933", "#88CCEE", "#882255", "#DDCC77", "#117733", "#332288")
_MOST_LABELS = 20


def new_axes() -> Axes:
    """Axes that a notebook shows. Reports avoid pyplot, which picks a back end."""
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """Users' text, kept from being read as a formula or as a hidden legend entry."""
    return str(text).replace("$", r"\$").replace("_", "\u200b_", 1)


def tidy(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def curves(table: pd.DataFrame, ax: Axes, *, ylabel: str, colours: Mapping[str, str] | None = None) -> Axes:
    """A line a column, against the index."""
    for number, name in enumerate(table):
        colour = colours[str(name)] if colours else PALETTE[number]
        ax.plot(table.index, table[name], color=colour, label=literal(name), marker="." if len(table) < 15 else "")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    crowded = len(table.columns) > 5
    ax.legend(frameon=False, fontsize="small", loc=(1.02, 0.2) if crowded else "best")
    return tidy(ax, str(table.index.name), ylabel)


def confusion_matrix(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Shaded by the share of the true class, with counts and names where they fit."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= _MOST_LABELS:
        names = [literal(name if len(name) <= 20 else name[:19] + "…") for name in classes]
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), names)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour, size = "white" if shares[row, column] > 0.5 else "black", min(10, 80 / len(classes))
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)
    else:
        ax.figure.colorbar(image, label="share of the true class")
    ax.set(xlabel="predicted class", ylabel="true class")
    return ax
