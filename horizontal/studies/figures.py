"""Figures that set a study's runs side by side. A strategy has one colour in all of them."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.rows import finished
from ..strategies.registry import traits

if TYPE_CHECKING:
    from .result import Study

_MOST_CHARTS = 12


def colour_of(strategy: str) -> str:
    return traits(strategy).colour or "#661100"


def curves_section(study: "Study", part: str | None = None) -> Section:
    """A line for each strategy, or else each value of the last axis, and a chart for each of the rest."""
    charts: dict[str, dict[str, list[Json]]] = {}
    for name, labels, rows in study.groups():
        if part in (None, name) and finished(rows):
            axis = "strategy" if "strategy" in labels else next(reversed(labels), "")
            lines = charts.setdefault(cell_name(name, {k: v for k, v in labels.items() if k != axis}), {})
            lines[cell_name("", {axis: labels[axis]} if labels else {})] = rows
    drawn = [
        Chart(f"curves-{number}", partial(_curves, study, title, lines), (5.2 if len(lines) <= 5 else 8, 3.6))
        for number, (title, lines) in enumerate(list(charts.items())[:_MOST_CHARTS], start=1)
    ]
    text = "Validation accuracy, as the mean over seeds for as long as all of them ran."
    if "personalized_accuracy" in study.shown():
        text += " That of a personalized strategy is each client's own model on its own rows, an easier task."
    return Section(
        "Learning curves", text + f" The first {_MOST_CHARTS} are drawn." * (len(charts) > _MOST_CHARTS), drawn
    )


def _curves(study: "Study", title: str, lines: dict[str, list[Json]], ax: Axes) -> Axes:
    means = {}
    for name, rows in lines.items():
        histories = [pd.DataFrame(history) for row in rows if (history := study.outcome(row).get("history"))]
        seeds = pd.concat([h.set_index("round")["validation_accuracy"] for h in histories], axis=1)
        means[name] = seeds.dropna().mean(axis=1).loc[1:]
    own = {name: study.colour(rows) or "" for name, rows in lines.items()}
    by_strategy = len(set(own.values())) > 1 or len(own) == 1
    figures.curves(pd.DataFrame(means), ax, ylabel="validation accuracy", colours=own if by_strategy else None)
    ax.set_title(figures.literal(title) if title != "all" else "", fontsize="medium")
    return ax
