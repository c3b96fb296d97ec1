"""The figures by which clinicians judge a model: ROC, calibration and Kaplan–Meier curves, and scores by site.

The curves are in the form that a task's `curves` gives.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ...shared.reporting import figures
from ...shared.reporting.report import Chart
from ...shared.stats.proportions import wilson_interval
from ...shared.storage.run_folder import Json

_SQUARE = (5.0, 4.4)
_MOST_CURVES = 6
_MOST_WITH_BARS = 2
_AT_RISK_TIMES = 6
_GUIDE = "#8a939e"


def charts_of_curves(curves: Json, table: Json) -> list[Chart]:
    """Return the charts of one model's `curves`, whatever its task. `table` is the record of the training table."""
    if curves.get("kaplan_meier"):
        return [survival_chart(curves["kaplan_meier"], table["time"])]
    if "calibration" in curves:
        return [amount_chart({"": curves["calibration"]}, table["label"])]
    return risk_charts(curves.get("labels", {}))


def risk_charts(curves: Mapping[str, Json], prefix: str = "") -> list[Chart]:
    """Return the ROC and calibration charts of some labels, sites or models, each of which is a key of `curves`."""
    ranked = dict([(name, curve) for name, curve in curves.items() if "roc" in curve][:_MOST_CURVES])
    if not ranked:
        return []
    roc_caption = (
        "ROC curve. Each point is one threshold for calling a patient positive. The nearer the curve comes to the top "
        "left corner, the better; the dashed line is guessing."
    )
    if any("sensitivity" in curve for curve in ranked.values()):
        roc_caption += " The dot is the threshold that was chosen on the validation rows."
    calibration_caption = (
        "Calibration. The patients are put into up to ten groups by their predicted risk. On the dashed line, the "
        "outcome was as frequent as predicted; above it, the model gave too low a risk."
    )
    if len(ranked) <= _MOST_WITH_BARS:
        calibration_caption += " Bars are 95% intervals."
    calibrations = {name: curve["calibration"] for name, curve in ranked.items()}
    return [
        Chart(f"{prefix}roc", partial(roc, ranked), _SQUARE, roc_caption),
        Chart(f"{prefix}calibration", partial(calibration, calibrations), _SQUARE, calibration_caption),
    ]


def amount_chart(curves: Mapping[str, Json], label: str, prefix: str = "") -> Chart:
    """Return the chart of predicted against observed values. Each of `curves` has "predicted" and "observed" means."""
    caption = (
        "Predicted against observed. The patients are put into up to ten groups by their prediction, and each point "
        "is a group's mean. On the dashed line, the predictions were right on average."
    )
    return Chart(f"{prefix}calibration", partial(predicted_against_observed, curves, label), _SQUARE, caption)


def survival_chart(groups: Mapping[str, Json], time: str, whose: str = "", prefix: str = "") -> Chart:
    """Return the chart of Kaplan–Meier curves by risk group. `whose` is a sentence on which patients they show."""
    caption = (
        f"Kaplan–Meier curves. {whose} Each shows the share of a risk group that was still free of the event. The "
        "further apart they lie, the better the model separates patients. The groups are thirds of the validation "
        "rows by predicted risk. A curve is unreliable where few patients are still at risk."
    )
    return Chart(f"{prefix}kaplan-meier", partial(kaplan_meier, groups, time), (7.0, 4.8), " ".join(caption.split()))


def roc(curves: Mapping[str, Json], ax: Axes) -> Axes:
    """Draw each named curve's sensitivity against its false positive rate."""
    _diagonal(ax)
    for (name, curve), colour in zip(curves.items(), figures.PALETTE, strict=False):
        false_rates = [0, *curve["roc"]["false_positive_rate"]]
        true_rates = [0, *curve["roc"]["true_positive_rate"]]
        auc = f"AUC {curve['auc']:.2f}"
        label = f"{figures.short(name, 28)} ({auc})" if len(curves) > 1 else auc
        ax.plot(false_rates, true_rates, color=colour, label=label)
        if "sensitivity" in curve:
            ax.plot(1 - curve["specificity"], curve["sensitivity"], "o", color=colour, markeredgecolor="white")
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    _in_percent(ax, 1)
    return figures.tidy(ax, "false positive rate (1 − specificity)", "sensitivity")


def calibration(curves: Mapping[str, Json], ax: Axes) -> Axes:
    """Draw each named curve's observed share of positives against its predicted risk."""
    _diagonal(ax)
    highest = 0.0
    for (name, curve), colour, marker in zip(curves.items(), figures.PALETTE, figures.MARKERS, strict=False):
        ax.plot(curve["predicted"], curve["observed"], marker=marker, color=colour, label=figures.short(name, 28))
        highest = max(highest, *curve["predicted"], *curve["observed"])
        if len(curves) <= _MOST_WITH_BARS:
            low, high = wilson_interval(np.array(curve["observed"]), np.array(curve["rows"]))
            ax.vlines(curve["predicted"], low, high, color=colour, alpha=0.35)
            highest = max(highest, high.max())
    if len(curves) > 1:
        ax.legend(frameon=False, fontsize="small", loc="best")
    _in_percent(ax, min(1.05 * highest, 1))  # A rare outcome would otherwise be squeezed into one corner.
    return figures.tidy(ax, "predicted risk", "observed frequency")


def predicted_against_observed(curves: Mapping[str, Json], label: str, ax: Axes) -> Axes:
    """Draw each named curve's mean observed value against its mean prediction."""
    for (name, curve), colour, marker in zip(curves.items(), figures.PALETTE, figures.MARKERS, strict=False):
        ax.plot(curve["predicted"], curve["observed"], marker=marker, color=colour, label=figures.short(name, 28))
    ends = (min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1]))
    _diagonal(ax, ends)
    ax.set(xlim=ends, ylim=ends)
    if len(curves) > 1:
        ax.legend(frameon=False, fontsize="small")
    return figures.tidy(ax, f"predicted {figures.short(label, 30)}", f"observed {figures.short(label, 30)}")


def kaplan_meier(groups: Mapping[str, Json], time: str, ax: Axes) -> Axes:
    """Draw each risk group's curve, with the number of its patients at risk below the axis."""
    end = max(curve["time"][-1] for curve in groups.values()) or 1
    ax.set(xlim=(-0.03 * end, 1.02 * end), ylim=(0, 1.02))
    ax.locator_params(axis="x", nbins=_AT_RISK_TIMES)
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= end]
    colours = {"low": figures.PALETTE[0], "middle": figures.PALETTE[2], "high": figures.PALETTE[1]}

    def write_below(text: str, x: float | None, line: int, colour: str) -> None:
        """Write into the table of patients at risk. Without `x`, the text heads its line."""
        place = {"xy": (0, 0), "xycoords": "axes fraction"} if x is None else {"xy": (x, 0), "xycoords": ("data", ax)}
        offset = (-14 if x is None else 0, -48 - 12 * line)
        alignment = "right" if x is None else "center"
        ax.annotate(text, **place, xytext=offset, textcoords="offset points", ha=alignment, color=colour, size="small")

    write_below("at risk", None, 0, "black")
    for line, (name, curve) in enumerate(groups.items(), start=1):
        label = f"{name} risk ({curve['events']:,} of {curve['rows']:,} had the event)"
        ax.step([0, *curve["time"]], [1, *curve["survival"]], where="post", color=colours[name], label=label)
        write_below(name, None, line, colours[name])
        at_risk = np.append(curve["at_risk"], 0)[np.searchsorted(curve["time"], ticks)]
        for tick, count in zip(ticks, at_risk, strict=True):
            write_below(f"{count:,}", tick, line, colours[name])
    ax.legend(frameon=False, fontsize="small", loc="best")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return figures.tidy(ax, figures.short(time, 40), "free of the event")


def scores_by_site(
    scores: Mapping[str, Json], ax: Axes, *, xlabel: str, reference: float, number_format: str = "z.2f"
) -> Axes:
    """Draw one row per name, with its "mean" and any interval from "low" to "high", and a line at `reference`."""
    ax.axvline(reference, color=_GUIDE, linestyle="--", linewidth=1)
    for row, score in enumerate(scores.values()):
        if score.get("mean") is None:
            ax.annotate("too few to score", (reference, row), (6, -3), textcoords="offset points", size="small")
            continue
        if "low" in score:
            ax.hlines(row, score["low"], score["high"], color=figures.PALETTE[0])
        ax.plot(score["mean"], row, "o", color=figures.PALETTE[0])
        text = format(score["mean"], number_format)
        ax.annotate(text, (score["mean"], row), (0, 6), textcoords="offset points", ha="center", size="small")
    ax.set_yticks(range(len(scores)), [figures.short(name, 40) for name in scores])
    ax.set_ylim(len(scores) - 0.5, -0.7)
    return figures.tidy(ax, xlabel, "")


def _diagonal(ax: Axes, ends: tuple[float, float] = (0, 1)) -> None:
    ax.plot(ends, ends, color=_GUIDE, linestyle="--", linewidth=1)


def _in_percent(ax: Axes, highest: float) -> None:
    ends = (-0.02 * highest, 1.02 * highest)
    ax.set(xlim=ends, ylim=ends)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0 if highest > 0.2 else 1))
