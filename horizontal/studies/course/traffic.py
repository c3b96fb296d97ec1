"""The course study's fifth question: how many bytes each strategy exchanges."""

import math
from statistics import fmean

import pandas as pd
from rich.filesize import decimal

from ....shared.storage.run_folder import Json
from ....shared.study.records import StudyRecords
from ....shared.study.rows import finished
from .answer import CourseAnswer, evidence_section
from .grid import REFERENCE, CourseGrid

_TARGET_SHARE = 0.95
_NOTE = (
    f"The target is {_TARGET_SHARE:.0%} of {REFERENCE}'s mean validation accuracy, rounded down. A cell is the "
    "mean over the seeds that reach it. A personalized strategy is scored on the clients' own rows, an easier task."
)


def traffic_answer(study: StudyRecords, grid: CourseGrid) -> CourseAnswer:
    """Give each strategy's bytes in a whole run, and its bytes until it reaches a target accuracy."""
    question = "How many bytes does each strategy exchange?"
    sizes = {}
    names_by_size: dict[str, list[str]] = {}
    for name in grid.strategies_with("bytes"):
        mean = pd.concat([grid.scores(alpha, name, "bytes") for alpha in grid.alphas]).mean()
        sizes[name] = decimal(round(mean))
        names_by_size.setdefault(sizes[name], []).append(name)
    if not sizes:
        return CourseAnswer(question)
    listing = "; ".join(f"{', '.join(names)} {size}" for size, names in names_by_size.items())
    evidence = [
        evidence_section("Bytes in a run", pd.DataFrame({"strategy": list(sizes), "bytes": list(sizes.values())})),
        evidence_section("Bytes to reach a target accuracy", _target_table(study, grid), _NOTE),
    ]
    return CourseAnswer(question, f"A run, up and down together: {listing}.", evidence)


def _target_table(study: StudyRecords, grid: CourseGrid) -> pd.DataFrame:
    """Return, for each alpha, a target accuracy and the bytes that each strategy needs to reach it."""
    if REFERENCE not in grid.strategies:
        return pd.DataFrame()
    rows = []
    for alpha in grid.alphas:
        reference_accuracy = grid.scores(alpha, REFERENCE, "validation_accuracy").mean()
        if pd.notna(reference_accuracy):
            target = math.floor(100 * _TARGET_SHARE * reference_accuracy) / 100
            costs = {name: _bytes_to_reach(study, grid.cells[alpha, name], target) for name in grid.strategies}
            rows.append({"alpha": f"{alpha:g}", "target": f"{target:.2f}", **costs})
    return pd.DataFrame(rows)


def _bytes_to_reach(study: StudyRecords, rows: list[Json], target: float) -> str:
    """Format the mean bytes until the first round at the target, over those of a cell's seeds that reach it."""
    rows = finished(rows)
    costs = []
    for row in rows:
        history = pd.DataFrame(study.run_summary(row)["history"])
        bytes_so_far = (history["bytes_up"] + history["bytes_down"]).cumsum()
        at_target = bytes_so_far[history["validation_accuracy"] >= target]
        if len(at_target):
            costs.append(at_target.iloc[0])
    if not costs:
        return "not reached" if rows else ""
    text = decimal(round(fmean(costs)))
    return text if len(costs) == len(rows) else f"{text} ({len(costs)} of {len(rows)})"
