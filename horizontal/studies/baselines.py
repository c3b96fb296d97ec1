"""The default analysis: what federating gains over training alone, and what pooling the rows would add."""

import numpy as np
import pandas as pd

from ...shared.reporting.report import Section, with_metric_labels
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.comparisons import METHOD, PairedComparison, compare_paired, comparison_table
from ...shared.study.rows import by_seed, finished
from ...shared.tasks.metrics import METRICS
from ..strategies.registry import strategy_class
from .records import HorizontalStudyRecords

_MAX_FINDINGS = 8
_IMBALANCED = 0.6  # The commonest class's share of the test rows, from which accuracy needs a warning.
# The measures in which a federation is compared with clients alone, and how a comparison's name says so.
_AGAINST_ALONE = {
    "test_{}": "",
    "mean_client_{}": ", on each client's own rows",
    "test_macro_f1": ", in macro F1",
}
_POINTS = "Points are of test accuracy, unless macro F1 is named."
_ONE_TEST_SET = "Intervals are over seeds, on the same test rows. If those are few, chance weighs more than this."
_ROWS = (
    "A client alone is scored on everyone's test rows, unless its own are named. Those have its own mix of classes, "
    "and each client then counts once."
)


def findings(study: HorizontalStudyRecords) -> list[str]:
    """Return the overview's sentences: each comparison with a baseline, and a warning if classes are imbalanced."""
    compared = _compare_with_baselines(study)
    label = METRICS[study.metric].label
    sentences = []
    if len(compared) > _MAX_FINDINGS:
        sentences.append("The report sets each strategy against the baselines.")
    elif compared:
        sentences += [f"{one.name}: {one.points} points ({one.verdict()})." for one in compared]
        sentences.append(_POINTS if study.metric == "accuracy" else f"A point is 0.01 of test {label}.")
        if any(one.test for one in compared):
            sentences.append(_ONE_TEST_SET)
    return sentences + _imbalance_warning(study)


def sections(study: HorizontalStudyRecords) -> list[Section]:
    """Return the report's sections, or nothing if the study has no baseline to compare with."""
    compared = _compare_with_baselines(study)
    if not compared:
        return []
    section = Section("Against the baselines", f"{_ROWS}\n\n{METHOD}", table=comparison_table(compared))
    return [section, *_site_sections(study)]


def _compare_with_baselines(study: HorizontalStudyRecords) -> list[PairedComparison]:
    """Compare each federated cell with the baseline cells that differ from it only in their strategy."""
    cells_by_context: dict[str, dict[str, list[Json]]] = {}
    for part, labels, rows in study.groups():
        if "strategy" in labels:
            other_labels = {axis: label for axis, label in labels.items() if axis != "strategy"}
            context = f", {cell_name(part, other_labels)}" if part or other_labels else ""
            cells_by_context.setdefault(context, {})[labels["strategy"]] = rows

    differences = {}
    for context, cells in cells_by_context.items():
        for name, difference in _differences(study, cells).items():
            differences[name + context] = difference
    return compare_paired(differences)


def _differences(study: HorizontalStudyRecords, cells: dict[str, list[Json]]) -> "dict[str, pd.Series[float]]":
    """Return the differences by seed among cells that are keyed by their label on the strategy axis."""
    strategies = {label: strategy_class(study.strategy_of(rows)) for label, rows in cells.items()}
    federated = [label for label, strategy in strategies.items() if not strategy.is_baseline]
    alone = [label for label, strategy in strategies.items() if strategy.is_baseline and not strategy.pools_data]
    pooled = [label for label, strategy in strategies.items() if strategy.pools_data]

    def difference(first: str, second: str, measure: str) -> "pd.Series[float]":
        measure = measure.format(study.metric)
        return by_seed(cells[first], measure) - by_seed(cells[second], measure)

    differences = {}
    for label in federated:
        for baseline in alone:
            for measure, wording in _AGAINST_ALONE.items():
                differences[f"{label} − {baseline}{wording}"] = difference(label, baseline, measure)
        for baseline in pooled:
            differences[f"{baseline} − {label}"] = difference(baseline, label, "test_{}")
    return differences


def _imbalance_warning(study: HorizontalStudyRecords) -> list[str]:
    """Warn if one class dominates, since a model that never finds a rare outcome is still accurate."""
    shares = set()
    for row in study.first_finished_rows():
        confusion = study.run_summary(row).get("confusion")
        if not confusion:
            continue
        class_sizes = np.sum(confusion, axis=1)
        if class_sizes.max() >= _IMBALANCED * class_sizes.sum():
            shares.add(f"{class_sizes.max() / class_sizes.sum():.3f}")
    if not shares:
        return []
    return [f"Always answering the commonest class has accuracy {' or '.join(sorted(shares))}, so weigh macro F1 too."]


def _site_sections(study: HorizontalStudyRecords) -> list[Section]:
    """Return each site's scores. Numbered clients get none, since they hold other rows under each seed."""
    scores = pd.DataFrame(
        client | {"cell": cell_name(part, labels)}
        for part, labels, rows in study.groups()
        for row in finished(rows)
        for client in study.run_summary(row)["clients"]
        if "site" in client and client["test_rows"]
    )
    if scores.empty:
        return []
    columns = [column for column in ("test_rows", *(f"test_{metric}" for metric in METRICS)) if column in scores]
    table = scores.groupby(["site", "cell"], sort=False)[columns].mean().round({"test_rows": 0})
    table = table.astype({"test_rows": int}).reset_index().sort_values("site", kind="stable")
    return [Section("Each site", "On its own test rows, as means over the seeds.", table=with_metric_labels(table))]
