"""The course's fifth question: the bytes that a strategy exchanges."""

import math
from typing import TYPE_CHECKING

import pandas as pd
from rich.filesize import decimal

from ...shared.storage.run_folder import Json
from .answer import Answer, evidence_of
from .grid import REFERENCE, Grid

if TYPE_CHECKING:
    from .result import Study

_TARGET_SHARE = 0.95


def traffic(study: "Study", grid: Grid) -> Answer:
    question = "How many bytes does each strategy exchange?"
    totals = {name: pd.concat([grid.at(a, name, "bytes") for a in grid.alphas]).mean() for name in grid.strategies}
    sizes = {name: decimal(round(total)) for name, total in totals.items() if pd.notna(total)}
    if not sizes:
        return Answer(question)
    alike = {size: [name for name in sizes if sizes[name] == size] for size in sizes.values()}
    text = (
        "A run, up and down together: " + "; ".join(f"{', '.join(names)} {size}" for size, names in alike.items()) + "."
    )
    rows = []
    for alpha in grid.alphas if REFERENCE in grid.strategies else []:
        if pd.notna(best := grid.at(alpha, REFERENCE, "validation_accuracy").mean()):
            target = math.floor(100 * _TARGET_SHARE * best) / 100
            costs = {name: _bytes_to_reach(study, grid.cells[alpha, name], target) for name in grid.strategies}
            rows.append({"alpha": f"{alpha:g}", "target": f"{target:.2f}", **costs})
    note = (
        f"The target is {_TARGET_SHARE:.0%} of {REFERENCE}'s mean validation accuracy, rounded down. A cell is the "
        "mean over the seeds that reach it. A personalized strategy is scored on the clients' own rows, an easier task."
    )
    evidence = [evidence_of("Bytes in a run", pd.DataFrame({"strategy": list(sizes), "bytes": list(sizes.values())}))]
    return Answer(
        question, text, [*evidence, evidence_of("Bytes to reach a target accuracy", pd.DataFrame(rows), note)]
    )


def _bytes_to_reach(study: "Study", rows: list[Json], target: float) -> str:
    costs = []
    histories = [pd.DataFrame(h) for row in rows if (h := study.outcome(row).get("history"))]
    for history in histories:
        spent = (history["bytes_up"] + history["bytes_down"]).cumsum()[history["validation_accuracy"] >= target]
        costs += list(spent[:1])
    if not costs:
        return "not reached" if histories else ""
    some = f" ({len(costs)} of {len(histories)})" if len(costs) < len(histories) else ""
    return decimal(round(sum(costs) / len(costs))) + some
