"""How one model learnt and where it errs: the sections that a run's report and a study's have in common."""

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

_SPLITS = {"validation": "validation", "train": "training"}
_LEVEL = 1.02  # A loss within this factor of its lowest has not risen.


def model_section(run: StoredRun) -> Section:
    layers = pd.DataFrame(run.manifest.get("layers", []), columns=["layer", "type", "output", "parameters"])
    layers["output"] = [" × ".join(map(str, shape)) for shape in layers["output"]]
    text = (
        f"{run.summary['spec']['model'].rpartition(':')[2]} has {run.summary['parameters']:,} trainable parameters, "
        f"and takes inputs of {' × '.join(map(str, run.data['shape']))}. It gives logits: the softmax is part of the "
        "cross-entropy loss, whose labels are class numbers."
    )
    if isinstance(scale := run.data["scale"], float):
        text += f" Pixel values are divided by {scale:g}."
    return Section("Model", text, table=layers if len(layers) else None)


def charts(run: StoredRun, prefix: str = "") -> list[Chart]:
    """Under the local baseline, those of the best client."""
    confusion = partial(figures.confusion_matrix, np.array(run.summary["confusion"]), run.data["classes"])
    drawn = [Chart(f"{prefix}history", partial(history, run))]
    if "confidence" in run.summary:
        drawn.append(Chart(f"{prefix}confidence", partial(confidence_histogram, run.summary["confidence"])))
    return [*drawn, Chart(f"{prefix}confusion", confusion, (5.6, 5.2))]


def comments(run: StoredRun) -> str:
    summary = run.summary
    whole = [not row.get("missing") for row in summary["history"]]  # Those present see too good a loss.
    sentences = [
        *([_fit(_rounds(run))] if all(whole) else []),
        *([_agreement(run)] if whole[summary["best_round"]] else []),
        _most_confused(np.array(summary["confusion"]), run.data["classes"]),
        *([_confidence(summary["confidence"])] if "confidence" in summary else []),
    ]
    return "\n\n".join(sentences)


def learning_curves(run: StoredRun, metric: str, ax: Axes) -> Axes:
    if metric not in METRICS:
        raise InputError(f'There is no metric "{metric}". {suggest(metric, METRICS)}')
    table = _rounds(run)[[f"validation_{metric}", f"train_{metric}"]]
    ax.axvline(run.summary["best_round"], color="grey", linestyle=":", label="reported round")
    return figures.curves(table.set_axis(["validation", "training"], axis=1), ax, ylabel=metric.replace("_", " "))


def history(run: StoredRun, ax: Axes) -> Axes:
    """Accuracy and loss on one graph, from round 1, since the untrained model would flatten both."""
    rounds = _rounds(run).loc[1:]
    right = ax.twinx()
    for axes, metric, dashes in ((ax, "accuracy", "-"), (right, "loss", "--")):
        for (split, name), colour in zip(_SPLITS.items(), figures.PALETTE, strict=False):
            axes.plot(rounds[f"{split}_{metric}"], dashes, color=colour, marker=".", label=f"{name} {metric}")
    ax.axvline(run.summary["best_round"], color="grey", linestyle=":")
    figures.whole_ticks(ax)
    right.set_ylabel("loss")
    right.spines["top"].set_visible(False)
    lines = [*ax.get_legend_handles_labels()[0], *right.get_legend_handles_labels()[0]]
    figures.legend_above(ax, handles=lines, ncols=2)
    return figures.tidy(ax, "round (dotted: the one reported)", "accuracy")


def confidence_histogram(confidence: Json, ax: Axes) -> Axes:
    """Each kind as shares of itself, or the few wrong predictions would vanish."""
    for kind, colour in zip(("right", "wrong"), figures.PALETTE, strict=False):
        bins = np.array(confidence[kind]["bins"])
        edges = np.linspace(0, 1, len(bins) + 1)
        label = f"{kind} ({bins.sum():,} rows)"
        ax.stairs(bins / max(bins.sum(), 1), edges, fill=True, alpha=0.55, color=colour, label=label)
    figures.legend_above(ax, ncols=2)
    return figures.tidy(ax, "probability of the predicted class", "share of those predictions")


def _rounds(run: StoredRun) -> pd.DataFrame:
    rounds = run.history
    if best := run.summary.get("best_client"):
        rounds = run.client_history.query(f"client == {best['client']} and (round == 0 or train_loss.notna())")
    return rounds.set_index("round")


def _fit(rounds: pd.DataFrame) -> str:
    rounds = rounds.loc[1:].dropna(subset=["validation_loss", "train_loss"])
    if len(rounds) < 2:
        return "There are too few validation scores to judge the fit."
    losses = rounds["validation_loss"]
    last = rounds.iloc[-1]
    lowest = rounds["validation_loss"].idxmin()
    training = last["train_accuracy"]
    validation = last["validation_accuracy"]
    ending = f"Accuracy ends at {training:.3f} in training and {validation:.3f} in validation."
    if lowest == rounds.index[-1]:
        return f"Validation loss was still falling in the last round, so it is if anything underfitted. {ending}"
    rise = losses.iloc[-2:].min() / max(losses.min(), 1e-12)  # One bad round is noise.
    if rise > _LEVEL and last["train_loss"] < min(rounds["train_loss"].loc[:lowest].iloc[-1], losses.min()):
        return (
            f"Validation loss was lowest in round {lowest}, and has since risen by {rise - 1:.0%} or more while "
            f"training loss fell below it, which points to overfitting. {ending}"
        )
    return f"Validation loss was lowest in round {lowest}, with no clear sign of overfitting after it. {ending}"


def _agreement(run: StoredRun) -> str:
    scored = run.summary.get("best_client", run.summary)
    validation, test = (scored[split]["accuracy"] for split in ("validation", "test"))
    variance = sum(p * (1 - p) / run.data["rows"][split] for p, split in ((validation, "validation"), (test, "test")))
    gap = abs(validation - test)
    noise = 1.96 * np.sqrt(variance)
    verdict = "a good guide" if gap <= noise else "optimistic" if validation > test else "pessimistic"
    return (
        f"Test accuracy is {test:.3f} and validation accuracy {validation:.3f}. Sampling alone explains a gap of up to "
        f"{noise:.3f} (95%), so validation was {verdict}."
    )


def _most_confused(confusion: Array, classes: list[str]) -> str:
    both_ways = np.triu(confusion + confusion.T, k=1)
    worst = zip(*np.unravel_index(np.argsort(-both_ways, axis=None, kind="stable")[:3], both_ways.shape), strict=True)
    pairs = [f"{classes[a]} and {classes[b]} ({both_ways[a, b]:,} rows)" for a, b in worst if both_ways[a, b]]
    return f"Most often taken for each other: {'; '.join(pairs)}." if pairs else "It makes no mistake on the test set."


def _confidence(confidence: Json) -> str:
    right = confidence["right"]["mean"]
    wrong = confidence["wrong"]["mean"]
    if right is None or wrong is None:
        return f"Mean confidence is {right or wrong:.3f}, and every prediction is {'right' if right else 'wrong'}."
    how = "less" if wrong < right - 0.01 else "hardly less" if round(wrong, 3) < round(right, 3) else "no less"
    return f"Mean confidence is {right:.3f} when right and {wrong:.3f} when wrong: it is {how} sure of its mistakes."
