"""What federating gains over going alone, and what pooling would add, in any study that has those baselines."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...shared.reporting.report import Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.comparisons import METHOD, Comparison, as_table, family
from ...shared.study.rows import by_seed, finished
from ..strategies.registry import BASELINES

if TYPE_CHECKING:
    from .result import Study

_MOST_TOLD = 8
_LOPSIDED = 0.6  # The commonest class's share of the test rows.
_POINTS = "Points are of test accuracy, unless macro F1 is named."
_ONE_TEST_SET = "Intervals are over seeds, on the same test rows. If those are few, chance weighs more than this."
_ROWS = (
    "A client alone is scored on everyone's test rows, unless its own are named. Those have its own mix of classes, "
    "and each client then counts once."
)


def comparisons(study: "Study") -> list[Comparison]:
    """Between cells that differ only in their strategy."""
    places: dict[str, dict[str, list[Json]]] = {}
    for part, labels, rows in study.groups():
        if "strategy" in labels:
            others = {axis: label for axis, label in labels.items() if axis != "strategy"}
            places.setdefault(f", {cell_name(part, others)}" if part or others else "", {})[labels["strategy"]] = rows
    differences: dict[str, pd.Series[float]] = {}
    for place, cells in places.items():
        for name in (name for name in cells if name not in BASELINES):
            pairs = {
                f"{name} − local": (name, "local", "test_accuracy"),
                f"{name} − local, on each client's own rows": (name, "local", "mean_client_accuracy"),
                f"{name} − local, in macro F1": (name, "local", "test_macro_f1"),
                f"centralized − {name}": ("centralized", name, "test_accuracy"),
            }
            for title, (one, other, measure) in pairs.items():
                if one in cells and other in cells:
                    differences[title + place] = by_seed(cells[one], measure) - by_seed(cells[other], measure)
    return family(differences)


def findings(compared: list[Comparison]) -> list[str]:
    told = [f"{c.name}: {c.points} points ({c.verdict()})." for c in compared]
    if len(told) > _MOST_TOLD:
        return ["The report sets each strategy against the baselines."]
    return told + [_POINTS] * bool(told) + [_ONE_TEST_SET] * any(comparison.test for comparison in compared)


def commonest_class(study: "Study") -> list[str]:
    """With a rare outcome, a model that never finds it is accurate."""
    sizes = [np.sum(study.outcome(row)["confusion"], axis=1) for row in study.firsts()]
    shares = sorted({round(float(one.max() / one.sum()), 3) for one in sizes if one.max() >= _LOPSIDED * one.sum()})
    said = " or ".join(f"{share:.3f}" for share in shares)
    return [f"Always answering the commonest class has accuracy {said}, so weigh macro F1 too."] * bool(shares)


def sections(study: "Study") -> list[Section]:
    if not (compared := comparisons(study)):
        return []
    return [Section("Against the baselines", f"{_ROWS}\n\n{METHOD}", table=as_table(compared)), *_by_site(study)]


def _by_site(study: "Study") -> list[Section]:
    """Only named sites are the same under every seed."""
    scores = pd.DataFrame(
        client | {"cell": cell_name(part, labels)}
        for part, labels, rows in study.groups()
        for row in finished(rows)
        for client in study.outcome(row)["clients"]
        if "site" in client and client["test_rows"]
    )
    if scores.empty:
        return []
    columns = ["test_rows", "test_accuracy", "test_macro_f1"]
    table = scores.groupby(["site", "cell"], sort=False)[columns].mean().round({"test_rows": 0})
    table = table.astype({"test_rows": int}).reset_index().sort_values("site", kind="stable")
    return [Section("Each site", "On its own test rows, as means over the seeds.", table=table)]
