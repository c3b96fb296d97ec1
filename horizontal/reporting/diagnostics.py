"""How one model learnt and where it errs: the charts and comments that a run's report and a study's both have.

Where clients trained alone, all of this is about the best client's model.
"""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...shared.arrays import Array
from ...shared.errors import InputError, suggest
from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ..records.stored_run import StoredRun

_SPLIT_LABELS = {"validation": "validation", "train": "training"}
_LOSS_TOLERANCE = 1.02  # A loss within this factor of its lowest has not risen.
_CONFUSED_PAIRS_NAMED = 3


def model_section(run: StoredRun) -> Section:
    """Return the section that describes the model and lists its layers."""
    layers = pd.DataFrame(run.manifest.get("layers", []), columns=["layer", "type", "output", "parameters"])
    layers["output"] = [" × ".join(map(str, shape)) for shape in layers["output"]]
    shape = run.data["shape"]
    inputs = f"inputs of shape {' × '.join(map(str, shape))}"
    if len(shape) == 1:
        inputs = "1 number per row" if shape[0] == 1 else f"{shape[0]:,} numbers per row"
    text = (
        f"{run.summary['spec']['model'].rpartition(':')[2]} has {run.summary['parameters']:,} trainable parameters, "
        f"and takes {inputs}. It gives {run.task.output_meaning}."
    )
    return Section("Model", text, table=layers if len(layers) else None)


def charts(run: StoredRun, prefix: str = "") -> list[Chart]:
    """Return the learning curves, the confidence histogram and the confusion matrix. `prefix` starts their names."""
    summary = run.summary
    result = [Chart(f"{prefix}history", partial(_plot_score_and_loss, run))]
    if "confidence" in summary:
        result.append(Chart(f"{prefix}confidence", partial(_plot_confidence, summary["confidence"])))
    if "confusion" in summary:
        draw = partial(figures.confusion_matrix, np.array(summary["confusion"]), run.data["classes"])
        result.append(Chart(f"{prefix}confusion", draw, figures.confusion_size(run.data["classes"])))
    return result


def comments(run: StoredRun) -> str:
    """Return paragraphs on overfitting, on validation as a guide to the test, on mistakes and on confidence."""
    summary = run.summary
    history = summary["history"]
    paragraphs = []
    # While a client is absent the validation scores are too good, and so no basis for these two.
    if not any(record.get("missing") for record in history):
        paragraphs.append(_comment_on_fit(_history(run), run.main_metric, same_scale=not run.task.compares_rows))
    if run.task.classes and not history[summary["best_round"]].get("missing"):
        paragraphs.append(_comment_on_validation(run))
    if "confusion" in summary:
        paragraphs.append(_comment_on_mistakes(np.array(summary["confusion"]), run.data["classes"]))
    if "confidence" in summary:
        paragraphs.append(_comment_on_confidence(summary["confidence"]))
    return "\n\n".join(paragraphs)


def learning_curves(run: StoredRun, metric: str, ax: Axes) -> Axes:
    """Draw one metric on the validation and the training rows, round by round."""
    history = _history(run)
    recorded = [name for name in METRICS if f"validation_{name}" in history]
    if metric not in recorded:
        raise InputError(f'This run has no metric "{metric}". {suggest(metric, recorded)}')
    labels = {f"{split}_{metric}": label for split, label in _SPLIT_LABELS.items()}
    ax.axvline(run.summary["best_round"], color="grey", linestyle=":", label="reported round")
    return figures.curves(history.filter(list(labels)).rename(columns=labels), ax, ylabel=METRICS[metric].label)


def _history(run: StoredRun) -> pd.DataFrame:
    """Return the model's scores, indexed by round."""
    if "best_client" not in run.summary:
        return run.history.set_index("round")
    client = run.summary["best_client"]["client"]
    # A client that has stopped early is still scored in later rounds, but no longer trains.
    return run.client_history.query(f"client == {client} and (round == 0 or train_loss.notna())").set_index("round")


def _plot_score_and_loss(run: StoredRun, ax: Axes) -> Axes:
    """Draw the main metric and the loss, from round 1, since the untrained model's scores would flatten both."""
    history = _history(run).loc[1:]
    loss_ax = ax.twinx()
    for axes, metric, dashes in ((ax, run.main_metric, "-"), (loss_ax, "loss", "--")):
        for (split, label), colour in zip(_SPLIT_LABELS.items(), figures.PALETTE, strict=False):
            if f"{split}_{metric}" in history:  # Metrics that rank rows are not taken in training.
                name = f"{label} {METRICS[metric].label}"
                axes.plot(history[f"{split}_{metric}"], dashes, color=colour, marker=".", label=name)
    ax.axvline(run.summary["best_round"], color="grey", linestyle=":")
    figures.whole_ticks(ax)
    loss_ax.set_ylabel("loss")
    loss_ax.spines["top"].set_visible(False)
    lines = [*ax.get_legend_handles_labels()[0], *loss_ax.get_legend_handles_labels()[0]]
    figures.legend_above(ax, handles=lines, ncols=2)
    return figures.tidy(ax, "round (dotted: the one reported)", METRICS[run.main_metric].label)


def _plot_confidence(confidence: Json, ax: Axes) -> Axes:
    """Draw histograms of the confidence in right and in wrong predictions."""
    for kind, colour in zip(("right", "wrong"), figures.PALETTE, strict=False):
        counts = np.array(confidence[kind]["bins"])
        shares = counts / max(counts.sum(), 1)  # On a common scale, the few wrong predictions would vanish.
        edges = np.linspace(0, 1, len(counts) + 1)
        ax.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=f"{kind} ({counts.sum():,} rows)")
    figures.legend_above(ax, ncols=2)
    return figures.tidy(ax, "probability of the predicted class", "share of those predictions")


def _comment_on_fit(history: pd.DataFrame, metric: str, *, same_scale: bool) -> str:
    """Say whether the losses point to underfitting, to overfitting or to neither.

    The training and the validation loss are compared with each other only if they are on the `same_scale`.
    """
    history = history.loc[1:].dropna(subset=["validation_loss", "train_loss"])
    if len(history) < 2:
        return "There are too few validation scores to judge the fit."
    losses = history["validation_loss"]
    lowest_round = losses.idxmin()
    last = history.iloc[-1]
    label = METRICS[metric].label
    in_training = f"{last[f'train_{metric}']:.3f} in training and " if f"train_{metric}" in last else ""
    ending = f"{label[0].upper()}{label[1:]} ends at {in_training}{last[f'validation_{metric}']:.3f} in validation."
    if not same_scale:
        ending += " This loss grows with the number of rows compared, so it is higher on the training rows."
    if lowest_round == history.index[-1]:
        return f"Validation loss was still falling in the last round, so it is if anything underfitted. {ending}"
    rise = losses.iloc[-2:].min() / max(losses.min(), 1e-12)  # One bad round is noise.
    training_loss_then = history["train_loss"].loc[:lowest_round].iloc[-1]
    to_fall_below = min(training_loss_then, losses.min()) if same_scale else training_loss_then
    if rise > _LOSS_TOLERANCE and last["train_loss"] < to_fall_below:
        return (
            f"Validation loss was lowest in round {lowest_round}, and has since risen by {rise - 1:.0%} or more while "
            f"training loss went on falling, which points to overfitting. {ending}"
        )
    return f"Validation loss was lowest in round {lowest_round}, with no clear sign of overfitting after it. {ending}"


def _comment_on_validation(run: StoredRun) -> str:
    """Say whether validation and test accuracy differ by more than the sampling of their rows explains."""
    scores = run.summary.get("best_client", run.summary)
    validation = scores["validation"]["accuracy"]
    test = scores["test"]["accuracy"]
    rows = run.data["rows"]
    variance = validation * (1 - validation) / rows["validation"] + test * (1 - test) / rows["test"]
    noise = 1.96 * np.sqrt(variance)
    if abs(validation - test) <= noise:
        verdict = "a good guide"
    else:
        verdict = "optimistic" if validation > test else "pessimistic"
    return (
        f"Test accuracy is {test:.3f} and validation accuracy {validation:.3f}. Sampling alone explains a gap of up to "
        f"{noise:.3f} (95%), so validation was {verdict}."
    )


def _comment_on_mistakes(confusion: Array, classes: list[str]) -> str:
    """Name the pairs of classes that are confused most often, in either direction."""
    mistakes = np.triu(confusion + confusion.T, k=1)
    pairs = []
    for index in np.argsort(-mistakes, axis=None, kind="stable")[:_CONFUSED_PAIRS_NAMED]:
        first, second = divmod(int(index), len(classes))
        if mistakes[first, second]:
            pairs.append(f"{classes[first]} and {classes[second]} ({mistakes[first, second]:,} rows)")
    return f"Most often taken for each other: {'; '.join(pairs)}." if pairs else "It makes no mistake on the test set."


def _comment_on_confidence(confidence: Json) -> str:
    """Say whether the model is less sure of its wrong predictions than of its right ones."""
    right = confidence["right"]["mean"]
    wrong = confidence["wrong"]["mean"]
    if wrong is None:
        return f"Mean confidence is {right:.3f}, and every prediction is right."
    if right is None:
        return f"Mean confidence is {wrong:.3f}, and every prediction is wrong."
    if wrong < right - 0.01:
        how = "less"
    elif round(wrong, 3) < round(right, 3):
        how = "hardly less"
    else:
        how = "no less"
    return f"Mean confidence is {right:.3f} when right and {wrong:.3f} when wrong: it is {how} sure of its mistakes."
