"""The counterparts of the paper's figures. The run in which nobody fails is black in all of them."""

import pandas as pd
from matplotlib.axes import Axes

from ....datasets.reporting.figures import bubbles
from ....shared.reporting import figures
from . import effects, risk
from .effects import NO_FAILURE, PAPER_METRICS
from .settings import FailureSetting, ScenarioRuns


def class_counts(setting: FailureSetting, ax: Axes) -> Axes:
    """Draw each participant's rows per class in the largest federation, whose first participants form the others."""
    run = min(setting.runs, key=lambda run: (run.spec["seed"], -run.size))
    ax.set_title(figures.literal(setting.name), fontsize="medium", loc="left")
    return bubbles(run.counts, run.classes, ax)


def evaluation(setting: FailureSetting, metric: str, ax: Axes) -> Axes:
    """Draw a metric after participant 0 leaves: for all, for those present, and as flkit estimates it."""
    start = setting.scenario("start")
    keys = {"all": f"{metric}_all", "those present": f"{metric}_present", "estimate": f"validation_{metric}"}
    lines = {name: start.mean_curve(key) for name, key in keys.items()}
    return _against_no_failure(setting, start, lines, ax, metric)


def departures(setting: FailureSetting, ax: Axes) -> Axes:
    """Draw the learning curve after each participant's departure, for the costliest ones."""
    by_client = risk.departures(setting)
    losses = risk.risk_table(setting)["macro_f1_loss"]
    shown = sorted(losses.dropna().nlargest(len(figures.PALETTE)).index)
    lines = {f"{client} leaves": by_client[client].mean_curve() for client in shown}
    return _against_no_failure(setting, by_client[shown[0]], lines, ax)


def timing(setting: FailureSetting, names: list[str], ax: Axes) -> Axes:
    """Draw the learning curves of the scenarios with these names."""
    scenarios = effects.scenarios(setting)
    lines = {name: scenarios[name].mean_curve() for name in names}
    return _against_no_failure(setting, scenarios[names[0]], lines, ax)


def sizes(setting: FailureSetting, metric: str, ax: Axes) -> Axes:
    """Draw a metric against the federation's size, for participant 0 and the others, with and without its leaving."""
    leaving = effects.departures_by_size(setting)
    staying = {size: setting.scenario(size=size).with_seeds(runs.by_seed) for size, runs in leaving.items()}
    keys = {"participant 0": f"validation_{metric}", "the others": f"others_{metric}"}
    lines = {}
    colours = {}
    for (who, key), colour in zip(keys.items(), figures.PALETTE, strict=False):
        for name, by_size in ((who, leaving), (f"{who}, {NO_FAILURE}", staying)):
            lines[name] = {size: runs.client(0, key).mean() for size, runs in by_size.items()}
            colours[name] = colour
    figures.curves(pd.DataFrame(lines).rename_axis("participants"), ax, ylabel=PAPER_METRICS[metric], colours=colours)
    ax.set_xticks(list(leaving))
    ax.set_title(figures.literal(setting.name), fontsize="medium")
    return ax


def _against_no_failure(
    setting: FailureSetting,
    failure: ScenarioRuns,
    lines: "dict[str, pd.Series[float]]",
    ax: Axes,
    metric: str = "macro_f1",
) -> Axes:
    """Draw `lines`, and the curve without a failure over the same seeds as `failure`."""
    colours = dict(zip(lines, figures.PALETTE, strict=False)) | {NO_FAILURE: "black"}
    no_failure = setting.scenario().with_seeds(failure.by_seed)
    if no_failure:
        lines = {NO_FAILURE: no_failure.mean_curve(f"{metric}_all")} | lines
    figures.curves(pd.DataFrame(lines), ax, ylabel=PAPER_METRICS[metric], colours=colours)
    ax.set_title(figures.literal(setting.name), fontsize="medium")
    return ax
