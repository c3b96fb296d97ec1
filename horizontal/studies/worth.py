"""What federating gains over going alone, and what pooling would add, in any study that has those baselines."""

from typing import TYPE_CHECKING

import pandas as pd

from ...shared.records import Json
from ...shared.report import Section
from ...shared.study.cells import cell_name
from ...shared.study.comparisons import METHOD, Comparison, as_table, family
from ...shared.study.rows import by_seed
from ..params import BASELINES

if TYPE_CHECKING:
    from .result import Study

_MOST_TOLD = 6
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
                f"centralized − {name}": ("centralized", name, "test_accuracy"),
            }
            for title, (one, other, measure) in pairs.items():
                if one in cells and other in cells:
                    differences[title + place] = by_seed(cells[one], measure) - by_seed(cells[other], measure)
    return family(differences)


def findings(compared: list[Comparison]) -> list[str]:
    told = [f"{c.name}: {c.points} points of test accuracy ({c.verdict()})." for c in compared]
    if len(told) > _MOST_TOLD:
        return ["The report sets each strategy against the baselines."]
    return told + [_ONE_TEST_SET] * any(comparison.test for comparison in compared)


def sections(compared: list[Comparison]) -> list[Section]:
    return [Section("Against the baselines", f"{_ROWS}\n\n{METHOD}", table=as_table(compared))] if compared else []
