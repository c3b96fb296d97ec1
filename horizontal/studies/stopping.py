"""The stopping analysis: what each early-stopping criterion saves, and what it costs in accuracy."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.comparisons import MARGIN, METHOD, PairedComparison, compare_paired, comparison_table
from ...shared.study.rows import by_seed, finished, format_mean
from .records import HorizontalStudyRecords

# The rows of each criterion in one part, by its label. The others are compared with the first.
Criteria = dict[str, list[Json]]
_COST_LABELS = {"samples": "samples trained on (millions)", "bytes": "bytes exchanged (MB)"}


def overview(study: HorizontalStudyRecords) -> tuple[list[list[str]], list[str]]:
    """Return the overview's table of costs and accuracies, and its findings."""
    table = [["", "rounds", "samples (M)", "MB", "test accuracy"]]
    findings = []
    for part, criteria in _criteria_by_part(study).items():
        for name, rows in criteria.items():
            label = f"{part}, {name}" if part else name
            table.append([label, *_format_costs(rows), format_mean(rows, "test_accuracy")])
        findings += _cheapest_criterion(part, criteria)
    return table, findings


def sections(study: HorizontalStudyRecords) -> list[Section]:
    """Return the report's sections: for each part, accuracy against cost, and the paired differences."""
    text = (
        "Up and to the left is better. A dot is a seed, and a large marker their mean. Samples are the rows that went "
        "through a training step, also in rounds and epochs that were thrown away; validation passes are not counted."
    )
    result = [Section("Price and performance", f"{text}\n\n{METHOD}")]
    for number, (part, criteria) in enumerate(_criteria_by_part(study).items(), start=1):
        if any(finished(rows) for rows in criteria.values()):
            charts = [
                Chart(f"{cost}-{number}", partial(_plot_cost, criteria, cost), (5.2, 4.4)) for cost in _COST_LABELS
            ]
            table = comparison_table(_compare_with_first(criteria))
            result.append(Section(part or "Criteria", f"Each against {next(iter(criteria))}.", charts, table, level=2))
    return result


def _criteria_by_part(study: HorizontalStudyRecords) -> dict[str, Criteria]:
    parts: dict[str, Criteria] = {}
    for part, labels, rows in study.groups():
        parts.setdefault(part, {})[cell_name("", labels)] = rows
    return parts


def _format_costs(rows: list[Json]) -> list[str]:
    """Return a criterion's mean rounds, millions of samples and megabytes, as text."""
    if not finished(rows):
        return ["", "", ""]
    return [
        f"{by_seed(rows, 'rounds_run').mean():.1f}",
        f"{by_seed(rows, 'samples').mean() / 1e6:.2f}",
        f"{by_seed(rows, 'bytes').mean() / 1e6:,.0f}",
    ]


def _plot_cost(criteria: Criteria, cost: str, ax: Axes) -> Axes:
    """Draw test accuracy against a cost, for each seed of each criterion and for their mean."""
    for index, (name, rows) in enumerate(criteria.items()):
        accuracy = by_seed(rows, "test_accuracy").dropna()
        if accuracy.empty:
            continue
        millions = by_seed(rows, cost).dropna() / 1e6
        colour = figures.PALETTE[index % len(figures.PALETTE)]
        marker = figures.MARKERS[index % len(figures.MARKERS)]
        size = 220 if index == 0 else 80  # A criterion that never stops a run lands on the first one's marker.
        label = figures.literal(name)
        ax.scatter(millions, accuracy, 14, colour, alpha=0.45, linewidths=0)
        ax.scatter(millions.mean(), accuracy.mean(), size, colour, marker=marker, edgecolors="white", label=label)
    ax.set_xlim(left=0)
    figures.legend_above(ax, ncols=2)
    return figures.tidy(ax, _COST_LABELS[cost], "test accuracy")


def _compare_with_first(criteria: Criteria) -> list[PairedComparison]:
    accuracies = {name: by_seed(rows, "test_accuracy") for name, rows in criteria.items()}
    first, *others = accuracies
    return compare_paired({name: accuracies[name] - accuracies[first] for name in others})


def _cheapest_criterion(part: str, criteria: Criteria) -> list[str]:
    """Say which criterion is cheapest, and which is cheapest among those shown to lose little accuracy."""
    compared = _compare_with_first(criteria)
    if not compared:
        return []
    first = next(iter(criteria))

    def relative_cost(comparison: PairedComparison, cost: str = "samples") -> float:
        return float((by_seed(criteria[comparison.name], cost) / by_seed(criteria[first], cost)).mean())

    def describe(comparison: PairedComparison) -> str:
        bytes_share = relative_cost(comparison, "bytes")
        traffic = f" and {bytes_share:.0%} of the bytes" if pd.notna(bytes_share) else ""
        return (
            f'"{comparison.name}" takes {relative_cost(comparison):.0%} of the samples{traffic}, for '
            f"{comparison.points} points ({comparison.verdict()})"
        )

    by_cost = sorted(compared, key=relative_cost)
    opening = f"{part}: against" if part else "Against"
    sentences = [f'{opening} "{first}", the cheapest, {describe(by_cost[0])}.']
    harmless = [one for one in by_cost if one.test and one.test.low > -MARGIN and relative_cost(one) < 1]
    if not harmless:
        sentences.append(f"No saving is shown to cost less than {100 * MARGIN:g} point.")
    elif harmless[0] is not by_cost[0]:
        sentences.append(
            f"The cheapest that is shown to cost less than {100 * MARGIN:g} point, {describe(harmless[0])}."
        )
    never_stopped = [f'"{one.name}"' for one in compared if relative_cost(one) == 1]
    if never_stopped:
        sentences.append(f"Never stopped early: {', '.join(never_stopped)}.")
    return [" ".join(sentences)]
