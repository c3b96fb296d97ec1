"""The figures of a vertical comparison."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from ...shared.errors import InputError, suggest
from ...shared.reporting import figures
from ..spec import BOOSTING, CENTRALIZED, PRIVATE, SPLIT
from .findings import METRIC_TITLES

if TYPE_CHECKING:
    from ..result import Comparison

_LOSSES = {"train_loss": "training loss", "validation_loss": "validation loss", "test_loss": "held-out loss"}


def fold_scores(comparison: "Comparison", metric: str, ax: Axes) -> Axes:
    if metric not in comparison.metrics:
        raise InputError(f'There is no metric "{metric}". {suggest(metric, comparison.metrics)}')
    colours = _colours(comparison)
    table = comparison.scores.pivot(index="fold", columns="model", values=metric)
    scores = {name: table[name].dropna().tolist() for name in colours}
    return figures.dots(scores, colours, ax, xlabel=f"held-out {METRIC_TITLES[metric]}")


def contributions(comparison: "Comparison", key: str, ax: Axes) -> Axes:
    """Each party's `shapley` value, or the score when it is `absent`."""
    folds = [record["contributions"] for record in comparison.records if record.get("contributions")]
    values = {party: [fold[party][key] for fold in folds] for party in comparison.summary["gains"]}
    whole = comparison.summary["models"][SPLIT][comparison.headline]["mean"]
    title = METRIC_TITLES[comparison.headline]
    ax.axvline(0 if key == "shapley" else whole, color="grey", linestyle=":")
    xlabel = f"Shapley contribution to {title}" if key == "shapley" else f"{title} without the party (dotted: with all)"
    return figures.dots(values, _colours(comparison), ax, xlabel=xlabel)


def learning_curves(comparison: "Comparison", loss: str, ax: Axes) -> Axes:
    """The mean of the folds; the first fold where each stops at an epoch of its own."""
    colours = {name: colour for name, colour in _colours(comparison).items() if name not in (BOOSTING, PRIVATE)}
    records = comparison.records[:1] if comparison.summary["spec"].get("patience") else comparison.records
    # Where centralized has taken split's architecture, its curve would only cover split's.
    own = {n: [r["models"][n].get("one_encoder", r["models"][n])[loss] for r in records] for n in colours}
    table = pd.DataFrame({name: pd.Series(np.mean(curves, axis=0)) for name, curves in own.items()})
    table.index = pd.RangeIndex(1, len(table) + 1, name="epoch")
    return figures.curves(table, ax, ylabel=_LOSSES[loss], colours=colours)


def roc(comparison: "Comparison", ax: Axes) -> Axes:
    """Each fold's curve, averaged at fixed false-positive rates, as the folds' probabilities are not on one scale."""
    grid = np.linspace(0, 1, 201)
    records = [r for r in comparison.records if len(set(r["labels"])) > 1]
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for name, colour in _colours(comparison).items():
        curves = [roc_curve(r["labels"], r["models"][name]["probabilities"])[:2] for r in records]
        mean = np.mean([np.interp(grid, *curve) for curve in curves] or [grid * np.nan], axis=0)
        ax.plot([0, *grid], [0, *mean], color=colour, label=figures.short(name, 40))
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    return figures.tidy(ax, "false positive rate", "true positive rate")


def held_out(comparison: "Comparison", ax: Axes) -> Axes:
    """The split model against the truth, in the first repeat: a confusion matrix, or a dot a row."""
    records = comparison.records[: comparison.summary["spec"]["folds"]]
    classes = comparison.summary["classes"]
    truth = np.concatenate([record["labels"] for record in records])
    said = np.concatenate([r["models"][SPLIT]["probabilities" if classes else "predictions"] for r in records])
    if classes:
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (truth, said.argmax(axis=1)), 1)
        return figures.confusion_matrix(counts, classes, ax)
    ax.scatter(truth, said, s=6, color=figures.PALETTE[0], alpha=0.3, linewidths=0)
    ax.axline((truth.mean(), truth.mean()), slope=1, color="grey", linestyle=":")
    return figures.tidy(ax, figures.short(comparison.summary["label"], 50), "split's prediction")


def _colours(comparison: "Comparison") -> dict[str, str]:
    colours = dict(zip(comparison.summary["gains"], cycle(figures.PALETTE[2:]), strict=False))
    colours |= {SPLIT: figures.PALETTE[0], PRIVATE: "#1b2a5c", CENTRALIZED: figures.PALETTE[1], BOOSTING: "#555555"}
    return {name: colours[name] for name in comparison.summary["models"]}
