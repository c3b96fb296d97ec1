"""Figures that both packages draw. Each takes an `ax` and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..arrays import Array

# Paul Tol's "muted" scheme after Okabe and Ito's blue and vermilion; both are safe for colour-blind readers.
PALETTE = ("#0072B2", "#D55E00", "#44AA99", "#AA4499", "#999933", "#88CCEE", "#882255", "#DDCC77", "#117733", "#332288")
MARKERS = "osD^vP*X<>"
MOST_LABELS = 20
_DASHES = ("-", "--", ":", "-.")


def new_axes() -> Axes:
    """Axes that a notebook shows. Reports avoid pyplot, which picks a back end."""
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """Users' text, kept from being read as a formula or as a hidden legend entry."""
    return str(text).replace("$", r"\$").replace("_", "\u200b_", 1)


def short(name: str, most: int = 20) -> str:
    return literal(name if len(name) <= most else name[: most - 1] + "…")


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), **options)


def legend_above(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), **options)


def tidy(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def curves(table: pd.DataFrame, ax: Axes, *, ylabel: str, colours: Mapping[str, str] | None = None) -> Axes:
    """A line a column, against the index. Lines of one colour differ in their dashes."""
    used: list[str] = []
    for number, name in enumerate(table):
        colour = colours[str(name)] if colours else PALETTE[number % len(PALETTE)]
        dashes = _DASHES[used.count(colour) % len(_DASHES)]
        marker = "." if len(table) < 15 else ""
        ax.plot(table.index, table[name], color=colour, linestyle=dashes, marker=marker, label=short(str(name), 40))
        used.append(colour)
    whole_ticks(ax)
    if len(table.columns) > 5:
        legend_beside(ax)
    else:
        ax.legend(frameon=False, fontsize="small")
    return tidy(ax, str(table.index.name), ylabel)


def dots(scores: Mapping[str, Sequence[float]], colours: Mapping[str, str], ax: Axes, *, xlabel: str) -> Axes:
    """A row a name: a dot for each of its scores, and a diamond for their mean."""
    for place, (name, values) in enumerate(scores.items()):
        if len(values):
            mean = float(np.mean(values))
            ax.scatter(values, np.full(len(values), place), s=18, color=colours[name], alpha=0.35, linewidths=0)
            ax.scatter(mean, place, s=70, color=colours[name], marker="D", edgecolors="white")
            text = f"{mean:.3f}" if abs(mean) < 100 else f"{mean:,.0f}"
            ax.annotate(text, (mean, place), (0, 7), textcoords="offset points", ha="center", fontsize="small")
    ax.set_yticks(range(len(scores)), [short(name, 50) for name in scores])
    ax.set_ylim(len(scores) - 0.5, -0.7)
    return tidy(ax, xlabel, "")


def confusion_matrix(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Shaded by the share of the true class, with counts and names where they fit."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= MOST_LABELS:
        names = [short(name) for name in classes]
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), names)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            size = min(10, 80 / len(classes))
            count = ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)
            count.set_in_layout(False)  # Measuring them all takes as long as drawing them.
    else:
        ax.figure.colorbar(image, label="share of the true class")
    ax.set(xlabel="predicted class", ylabel="true class")
    return ax
