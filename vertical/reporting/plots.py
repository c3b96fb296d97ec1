"""The figures of a vertical comparison. Each function draws on the axes that it is given, and returns them."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from ...shared.errors import InputError, suggest
from ...shared.reporting import figures
from ...shared.tasks.scores import CHANCE
from ..evaluation.gains import holder_without_columns
from ..spec import BOOSTING, CENTRALIZED, PRIVATE, SPLIT
from ..stored import StoredComparison
from ..wording import METRIC_TITLES

_LOSS_TITLES = {"train_loss": "training loss", "validation_loss": "validation loss", "test_loss": "held-out loss"}


def fold_scores(comparison: StoredComparison, metric: str, ax: Axes) -> Axes:
    """Plot each model's score on every fold."""
    if metric not in comparison.metrics:
        raise InputError(f'There is no metric "{metric}". {suggest(metric, comparison.metrics)}')
    colours = _model_colours(comparison)
    table = comparison.scores.pivot(index="fold", columns="model", values=metric)
    scores = {model: table[model].dropna().tolist() for model in colours}
    xlabel = f"held-out {METRIC_TITLES[metric]}"
    if metric in CHANCE and holder_without_columns(comparison.summary):
        ax.axvline(CHANCE[metric], color="grey", linestyle=":")
        xlabel += " (dotted: the label holder alone)"
    return figures.dots(scores, colours, ax, xlabel=xlabel)


def contributions(comparison: StoredComparison, key: str, ax: Axes) -> Axes:
    """Plot, for every fold, each party's "shapley" value or the score when it is "absent"."""
    folds = [record["contributions"] for record in comparison.records if record["contributions"]]
    values = {party: [fold[party][key] for fold in folds] for party in comparison.summary["columns"]}
    title = METRIC_TITLES[comparison.headline]
    if key == "shapley":
        reference = 0
        xlabel = f"Shapley contribution to {title}"
    else:
        reference = comparison.summary["models"][SPLIT][comparison.headline]["mean"]
        xlabel = f"{title} without the party (dotted: with all)"
    ax.axvline(reference, color="grey", linestyle=":")
    return figures.dots(values, _model_colours(comparison), ax, xlabel=xlabel)


def learning_curves(comparison: StoredComparison, loss: str, ax: Axes) -> Axes:
    """Plot a loss by epoch: the mean of the folds, or the first fold if each stops at its own epoch."""
    colours = _model_colours(comparison)
    colours = {model: colour for model, colour in colours.items() if model not in (BOOSTING, PRIVATE)}
    records = comparison.records[:1] if comparison.summary["spec"]["patience"] else comparison.records
    curves = {}
    for model in colours:
        entries = [record["models"][model] for record in records]
        # Where centralized has taken split's results, its curve would only hide split's.
        losses = [entry.get("one_encoder", entry)[loss] for entry in entries]
        curves[model] = pd.Series(np.mean(losses, axis=0))
    table = pd.DataFrame(curves)
    table.index = pd.RangeIndex(1, len(table) + 1, name="epoch")
    return figures.curves(table, ax, ylabel=_LOSS_TITLES[loss], colours=colours)


def roc(comparison: StoredComparison, ax: Axes) -> Axes:
    """Plot each model's ROC curve.

    The folds' probabilities are not on one scale, so their curves are averaged at fixed false positive rates.
    """
    rates = np.linspace(0, 1, 201)
    records = [record for record in comparison.records if len(set(record["labels"])) > 1]
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for model, colour in _model_colours(comparison).items():
        curves = []
        for record in records:
            false_positives, true_positives, _ = roc_curve(record["labels"], record["models"][model]["probabilities"])
            curves.append(np.interp(rates, false_positives, true_positives))
        mean = np.mean(curves, axis=0) if curves else np.full_like(rates, np.nan)
        ax.plot([0, *rates], [0, *mean], color=colour, label=figures.short(model, 40))
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    return figures.tidy(ax, "false positive rate", "true positive rate")


def held_out_predictions(comparison: StoredComparison, ax: Axes) -> Axes:
    """Plot split's predictions in the first repeat against the labels, as a confusion matrix or a scatter plot."""
    records = comparison.records[: comparison.summary["spec"]["folds"]]
    classes = comparison.summary["classes"]
    labels = np.concatenate([record["labels"] for record in records])
    key = "probabilities" if classes else "predictions"
    predictions = np.concatenate([record["models"][SPLIT][key] for record in records])
    if classes:
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (labels, predictions.argmax(axis=1)), 1)
        return figures.confusion_matrix(counts, classes, ax)
    ax.scatter(labels, predictions, s=6, color=figures.PALETTE[0], alpha=0.3, linewidths=0)
    ax.axline((labels.mean(), labels.mean()), slope=1, color="grey", linestyle=":")
    return figures.tidy(ax, figures.short(comparison.summary["label"], 50), "split's prediction")


def _model_colours(comparison: StoredComparison) -> dict[str, str]:
    """Return the colour that each model has in every figure."""
    colours = dict(zip(comparison.summary["columns"], cycle(figures.PALETTE[2:]), strict=False))
    colours |= {SPLIT: figures.PALETTE[0], PRIVATE: "#1b2a5c", CENTRALIZED: figures.PALETTE[1], BOOSTING: "#555555"}
    return {model: colours[model] for model in comparison.summary["models"]}
