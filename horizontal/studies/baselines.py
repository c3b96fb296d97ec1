"""The centralized and the local-only baseline in a course study's report."""

from statistics import fmean
from typing import TYPE_CHECKING

import pandas as pd

from ...shared.records import Json
from ...shared.report import Section
from ...shared.study.cells import cell_name
from ...shared.study.result import spread_text
from .. import diagnostics

if TYPE_CHECKING:
    from .result import Study

_LOCAL = (
    "Each client trains alone, and stops by its own validation rows. Those flatter it, since a client with one class "
    "is perfect on them. So the mean over clients is also given on the common sets, and the common validation set "
    "picks the best client. That client's history is on its own rows, and all else about it on the common sets."
)


def sections(study: "Study") -> list[Section]:
    centralized = {"rounds_run": "epochs", "validation_accuracy": "validation", "test_accuracy": "test"}
    local = {
        "own_validation_accuracy": "own validation rows",
        "validation_accuracy": "common validation",
        "test_accuracy": "common test",
        "best_client_accuracy": "best client, common test",
    }
    pooled = "One model on all training rows, restored to its best epoch by validation accuracy."
    return [
        *_baseline(study, "centralized", "Centralized baseline", pooled, centralized),
        *_baseline(study, "local", "Local-only baseline", _LOCAL, local),
    ]


def best_cell(study: "Study", part: str, alpha: float | None = None) -> list[Json]:
    """The finished seeds of the baseline's cell with the best validation accuracy."""
    cells = [
        finished
        for name, labels, rows in study.groups()
        if name == part and labels.get("alpha", alpha) == alpha and (finished := [r for r in rows if r["measures"]])
    ]
    return max(cells, key=lambda rows: fmean(row["measures"]["validation_accuracy"] for row in rows), default=[])


def _baseline(study: "Study", part: str, title: str, text: str, columns: dict[str, str]) -> list[Section]:
    cells = {cell_name("", labels): rows for name, labels, rows in study.groups() if name == part}
    table = pd.DataFrame(
        {"": name} | {title: spread_text(rows, measure) for measure, title in columns.items()}
        for name, rows in cells.items()
    )
    found = [Section(title, text, table=table)] if cells else []
    for number, (name, rows) in enumerate(cells.items(), start=1):
        for row in [row for row in rows if row["status"] == "finished"][:1]:
            run = study.open(row["run"])
            whose = f", client {run.summary['best_client']['client']}" if "best_client" in run.summary else ""
            heading, charts = f"{name}: seed {row['seed']}{whose}", diagnostics.charts(run, f"{part}-{number}-")
            found.append(Section(heading, diagnostics.comments(run), charts, level=2, folded=part == "local"))
    return found
