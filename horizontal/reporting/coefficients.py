"""The coefficients of an exact model: their table, their forest plot, and the sentences that say how to read them."""

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from ...shared.arrays import Array
from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ..regression.families import FAMILIES
from .regression_findings import effect_keys, effect_text, p_text

_MOST_DRAWN = 50
_WIDEST_AXIS = 100  # A ratio's axis ends this many times beyond the outermost estimate.


def coefficient_sections(summary: Json) -> list[Section]:
    """Return the section with the forest plot and every coefficient, if the run has any."""
    if "coefficients" not in summary:
        return []
    family = FAMILIES[summary["spec"]["model"]]
    n_effects = len(summary["coefficients"]) - int(family.has_intercept)
    n_drawn = min(n_effects, _MOST_DRAWN)
    caption = (
        f"Each square is {'an' if family.name == 'logistic' else 'a'} {family.ratio or 'coefficient'}, and its bar is "
        "the 95% interval. A bar that crosses the dashed line, with a hollow square, is compatible with no effect. "
        "Effects are per unit of each column, so those of columns in different units cannot be compared by size."
    )
    if n_drawn < n_effects:
        caption += f" These are the {n_drawn} of {n_effects:,} with the smallest p-values."
    chart = Chart("forest", partial(forest_plot, summary), (8.5, 1.0 + 0.28 * n_drawn), caption)
    rows = [
        [name, *(f"{entry[key]:z.4g}" for key in ("estimate", "se", "low", "high")), p_text(entry["p"])]
        for name, entry in summary["coefficients"].items()
    ]
    table = pd.DataFrame(rows, columns=["term", "estimate", "standard error", "95% from", "95% to", "p"])
    text = "These are associations in the sites' rows, which need not be causes."
    if family.ratio:
        text += f" The table has the coefficients themselves, which are the logarithms of the {family.ratio}s."
    return [Section("Coefficients", text, [chart], table)]


def forest_plot(summary: Json, ax: Axes) -> Axes:
    """Draw each effect with its 95% interval: as a ratio on a logarithmic axis, unless the model is linear."""
    family = FAMILIES[summary["spec"]["model"]]
    keys = effect_keys(family)
    effects = {
        name: entry for name, entry in summary["coefficients"].items() if name != "intercept" and keys[0] in entry
    }
    clearest = sorted(effects, key=lambda name: effects[name]["p"])[:_MOST_DRAWN]
    effects = {name: entry for name, entry in effects.items() if name in clearest}
    middles, lows, highs = (np.array([entry[key] for entry in effects.values()]) for key in keys)
    no_effect = 1 if family.ratio else 0
    rows = np.arange(len(effects))
    colour = figures.PALETTE[0]

    ax.axvline(no_effect, color="grey", linestyle="--", linewidth=1)
    ax.hlines(rows, lows, highs, color=colour, linewidth=1.5)
    faces = np.where((lows <= no_effect) & (no_effect <= highs), "white", colour)
    ax.scatter(middles, rows, marker="s", s=30, c=faces, edgecolors=colour, zorder=3)
    ax.set_yticks(rows, [figures.short(name, 40) for name in effects])
    ax.set_ylim(len(effects) - 0.4, -0.6)
    for row, entry in enumerate(effects.values()):
        middle, interval = effect_text(family, entry)
        ax.text(1.02, row, f"{middle} ({interval})", transform=ax.get_yaxis_transform(), va="center", size="small")
    if family.ratio:
        _ratio_axis(ax, middles, lows, highs)
    return figures.tidy(ax, f"{family.ratio or 'coefficient'}, with its 95% interval", "")


def _ratio_axis(ax: Axes, middles: Array, lows: Array, highs: Array) -> None:
    """Make the x axis logarithmic with plain numbers, and keep one endless interval from squeezing the others."""
    left = max(lows.min(initial=1), middles.min(initial=1) / _WIDEST_AXIS, 1e-100)
    right = min(highs.max(initial=1), middles.max(initial=1) * _WIDEST_AXIS, 1e100)
    decades = max(math.log10(right / left), 1e-9)
    ax.set_xscale("log")
    ax.set_xlim(left / 10 ** (decades / 25), right * 10 ** (decades / 25))
    if decades < 1:
        ax.xaxis.set_major_locator(MaxNLocator(6))
    else:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())
