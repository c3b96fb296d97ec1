"""The colours of strategies, and the learning curves that set a study's runs side by side."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.rows import finished
from ...shared.tasks.metrics import METRICS
from ..strategies.registry import BUILT_IN
from .records import HorizontalStudyRecords

_MAX_CHARTS = 12


def strategy_colours(study: HorizontalStudyRecords) -> dict[str, str]:
    """Give each built-in strategy, and each of the user's own in this study, a colour of its own.

    A strategy that declares a colour keeps it. The others get those that differ most from the ones in use.
    """
    colours = {name: strategy.colour for name, strategy in BUILT_IN.items() if strategy.colour}
    in_study = filter(None, (study.strategy_of(group.rows) for group in study.groups()))
    for name in (*BUILT_IN, *in_study):
        if name not in colours:
            colours[name] = figures.distinct_colour(tuple(colours.values()))
    return colours


def curves_section(study: HorizontalStudyRecords, only_part: str | None = None) -> Section:
    """Return the section of learning curves.

    A chart has a line for each strategy, or else for each value of the last axis. The other axes select the chart.
    """
    lines_by_chart: dict[str, dict[str, list[Json]]] = {}
    for part, labels, rows in study.groups():
        if only_part not in (None, part) or not finished(rows):
            continue
        line_axis = "strategy" if "strategy" in labels else next(reversed(labels), "")
        title = cell_name(part, {axis: label for axis, label in labels.items() if axis != line_axis})
        line = cell_name("", {axis: label for axis, label in labels.items() if axis == line_axis})
        lines_by_chart.setdefault(title, {})[line] = rows

    charts = []
    for number, (title, lines) in enumerate(list(lines_by_chart.items())[:_MAX_CHARTS], start=1):
        width = 5.2 if len(lines) <= 5 else 8  # A long legend stands beside the axes.
        charts.append(Chart(f"curves-{number}", partial(_plot_curves, study, title, lines), (width, 3.6)))
    text = f"Validation {METRICS[study.metric].label}, as the mean over seeds for as long as all of them ran."
    if f"personalized_{study.metric}" in study.headline_measures():
        text += " That of a personalized strategy is each client's own model on its own rows, an easier task."
    if len(lines_by_chart) > _MAX_CHARTS:
        text += f" The first {_MAX_CHARTS} are drawn."
    return Section("Learning curves", text, charts)


def _plot_curves(study: HorizontalStudyRecords, title: str, lines: dict[str, list[Json]], ax: Axes) -> Axes:
    """Draw the mean validation score of each cell in `lines`, round by round."""
    column = f"validation_{study.metric}"
    ylabel = f"validation {METRICS[study.metric].label}"
    means = {}
    for name, rows in lines.items():
        histories = [pd.DataFrame(study.run_summary(row)["history"]).set_index("round") for row in finished(rows)]
        by_seed = pd.concat([history.reindex(columns=[column]) for history in histories], axis=1)
        means[name] = by_seed.dropna().mean(axis=1).loc[1:]
    by_strategy = strategy_colours(study)
    colours = {name: by_strategy[study.strategy_of(rows) or ""] for name, rows in lines.items()}
    # Several lines of a single strategy are better told apart by the default palette.
    one_strategy = len(colours) > 1 and len(set(colours.values())) == 1
    figures.curves(pd.DataFrame(means), ax, ylabel=ylabel, colours=None if one_strategy else colours)
    ax.set_title(figures.literal(title) if title != "all" else "", fontsize="medium")
    return ax
