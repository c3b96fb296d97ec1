"""The counterparts of the paper's figures. The run in which nobody fails is black in all of them."""

import pandas as pd
from matplotlib.axes import Axes

from ....datasets.reporting.figures import bubbles
from ....shared.reporting import figures
from . import effects, risk
from .settings import Setting, Trials

_WHOLE = "no failure"


def holdings(setting: Setting, ax: Axes) -> Axes:
    """Of the largest federation, whose first participants are the smaller ones."""
    trial = min(setting.trials, key=lambda trial: (trial.spec["seed"], -len(trial.counts)))
    ax.set_title(figures.literal(setting.name), fontsize="medium", loc="left")
    return bubbles(trial.counts, trial.classes, ax)


def evaluation(setting: Setting, score: str, ax: Axes) -> Axes:
    start = setting.scenario("start")
    keys = {"all": f"{score}_all", "those present": f"{score}_present", "estimate": f"validation_{score}"}
    lines = {name: start.curve(key) for name, key in keys.items()}
    return _against_whole(setting, start, lines, ax, score)


def leavers(setting: Setting, ax: Axes) -> Axes:
    left = risk.leavers(setting)
    losses = risk.table(setting)["macro_f1_loss"]
    shown = sorted(losses.dropna().nlargest(len(figures.PALETTE)).index)
    return _against_whole(setting, left[shown[0]], {f"{n} leaves": left[n].curve() for n in shown}, ax)


def timing(setting: Setting, names: list[str], ax: Axes) -> Axes:
    found = effects.scenarios(setting)
    return _against_whole(setting, found[names[0]], {name: found[name].curve() for name in names}, ax)


def sizes(setting: Setting, score: str, ax: Axes) -> Axes:
    starts = effects.by_size(setting)
    lines = {}
    wholes = {size: setting.scenario(size=size).among(list(start.by_seed)) for size, start in starts.items()}
    for who, key in (("participant 0", f"validation_{score}"), ("the others", f"others_{score}")):
        for name, found in ((who, starts), (f"{who}, {_WHOLE}", wholes)):
            lines[name] = {size: trials.client(0, key).mean() for size, trials in found.items()}
    colours = {name: figures.PALETTE[place // 2] for place, name in enumerate(lines)}
    figures.curves(pd.DataFrame(lines).rename_axis("participants"), ax, ylabel=effects.SCORES[score], colours=colours)
    ax.set_xticks(list(starts))
    return _titled(ax, setting)


def _against_whole(
    setting: Setting, like: Trials, lines: "dict[str, pd.Series[float]]", ax: Axes, score: str = "macro_f1"
) -> Axes:
    colours = dict(zip(lines, figures.PALETTE, strict=False)) | {_WHOLE: "black"}
    if whole := setting.scenario().among(list(like.by_seed)):
        lines = {_WHOLE: whole.curve(f"{score}_all")} | lines
    return _titled(figures.curves(pd.DataFrame(lines), ax, ylabel=effects.SCORES[score], colours=colours), setting)


def _titled(ax: Axes, setting: Setting) -> Axes:
    ax.set_title(figures.literal(setting.name), fontsize="medium")
    return ax
