"""Colours, axis styles and the figures that both packages draw. A figure function takes an `ax` and returns it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.ticker import MaxNLocator

from ..arrays import Array
from ..errors import escape_controls

# Paul Tol's "muted" scheme after Okabe and Ito's blue and vermilion; both are safe for colour-blind readers.
PALETTE = ("#0072B2", "#D55E00", "#44AA99", "#AA4499", "#999933", "#88CCEE", "#882255", "#DDCC77", "#117733", "#332288")
MARKERS = "osD^vP*X<>"
MOST_LABELS = 20
_LETTERS_ACROSS_MATRIX = 26
_DASHES = ("-", "--", ":", "-.")


@cache
def distinct_colour(taken: tuple[str, ...]) -> str:
    """Return the colour of matplotlib's qualitative schemes that is furthest from those already taken."""
    schemes = ("tab10", "tab20b", "tab20c", "Dark2", "Set1", "Set2", "Paired")
    candidates = to_rgba_array([colour for scheme in schemes for colour in color_sequences[scheme]])
    candidates = candidates[candidates[:, :3].mean(axis=1) < 0.65]  # A pale line is hard to see.
    distances = np.linalg.norm(candidates[:, None] - to_rgba_array(list(taken)), axis=2)
    return to_hex(candidates[distances.min(axis=1).argmax()])


def new_axes() -> Axes:
    """Create axes through pyplot, so that a notebook shows them. Reports avoid pyplot, which picks a back end."""
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """Escape a user's text, so that matplotlib takes it neither for a formula nor for a hidden legend entry."""
    return escape_controls(str(text)).replace("$", r"\$").replace("_", "\u200b_", 1)


def short(name: str, most: int = 20) -> str:
    """Cut a name to `most` characters, and escape it as `literal` does."""
    return literal(name if len(name) <= most else name[: most - 1] + "…")


def whole_ticks(ax: Axes) -> None:
    """Put the ticks of the x axis on whole numbers only."""
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), **options)


def legend_above(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), **options)


def tidy(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Label the axes, and give them the grid and frame that all figures have."""
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def curves(table: pd.DataFrame, ax: Axes, *, ylabel: str, colours: Mapping[str, str] | None = None) -> Axes:
    """Draw one line per column against the table's index. Lines of the same colour get different dashes."""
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
    """Draw one row per name, with a dot for each of its scores and a diamond for their mean."""
    for row, (name, values) in enumerate(scores.items()):
        if len(values):
            mean = float(np.mean(values))
            ax.scatter(values, np.full(len(values), row), s=18, color=colours[name], alpha=0.35, linewidths=0)
            ax.scatter(mean, row, s=70, color=colours[name], marker="D", edgecolors="white")
            text = f"{mean:.3f}" if abs(mean) < 100 else f"{mean:,.0f}"
            ax.annotate(text, (mean, row), (0, 7), textcoords="offset points", ha="center", fontsize="small")
    ax.set_yticks(range(len(scores)), [short(name, 50) for name in scores])
    ax.set_ylim(len(scores) - 0.5, -0.7)
    return tidy(ax, xlabel, "")


def confusion_size(classes: Sequence[str]) -> tuple[float, float]:
    """Return the width and height, in inches, that suit a confusion matrix of these classes."""
    cells = min(1.8 + 0.3 * len(classes), 4.2)
    names = 0.06 * min(max(map(len, classes)), 20)
    return cells + names + 0.8, cells + names + 0.4


def confusion_matrix(counts: Array, classes: Sequence[str], ax: Axes) -> Axes:
    """Draw a confusion matrix, shaded by the share of the true class, with counts and names where they fit."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= MOST_LABELS:
        names = [short(name) for name in classes]
        names_fit = len(classes) * (max(map(len, classes)) + 1) <= _LETTERS_ACROSS_MATRIX
        tilt: dict[str, Any] = {} if names_fit else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(names)), names, **tilt)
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
