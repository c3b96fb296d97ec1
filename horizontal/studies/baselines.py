"""The centralized and the local-only baseline in a course study's report."""

from statistics import fmean
from typing import TYPE_CHECKING

import pandas as pd

from ...shared.reporting.report import Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.rows import finished, spread_text
from ..reporting import diagnostics

if TYPE_CHECKING:
    from .result import Study

_CLIENT_COLUMNS = {
    "client": "client",
    "train_rows": "training rows",
    "validation_accuracy": "own validation rows",
    "common_validation_accuracy": "common validation",
    "common_test_accuracy": "common test",
}
_LOCAL = (
    "Scores are means over the clients. Each trains alone, and stops by its own validation rows. Those flatter it, "
    "since a client with one class is perfect on them. So the common validation set picks the best client. That "
    "client's history is on its own rows, and all else about it is on the common sets."
)


def sections(study: "Study") -> list[Section]:
    centralized = {"rounds_run": "rounds", "validation_accuracy": "validation", "test_accuracy": "test"}
    local = {
        "rounds_run": "most rounds",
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
    cells = [done for name, _, rows in study.groups() if name == part and (done := finished(rows))]
    cells = [rows for rows in cells if alpha in (None, study.outcome(rows[0])["spec"]["alpha"])]
    return max(cells, key=lambda rows: fmean(row["measures"]["validation_accuracy"] for row in rows), default=[])


def _baseline(study: "Study", part: str, title: str, text: str, columns: dict[str, str]) -> list[Section]:
    cells = {cell_name("", labels): rows for name, labels, rows in study.groups() if name == part}
    table = pd.DataFrame(
        {"": name} | {title: spread_text(rows, measure) for measure, title in columns.items()}
        for name, rows in cells.items()
    )
    runs = {name: study.open(row["run"]) for name, rows in cells.items() for row in finished(rows)[:1]}
    protocols = " ".join(dict.fromkeys(_protocol(run.summary["spec"]) for run in runs.values()))
    found = [Section(title, f"{text}\n\n{protocols}", table=table)] if cells else []
    for number, (name, run) in enumerate(runs.items(), start=1):
        best = run.summary.get("best_client")
        heading = f"{name}: seed {run.summary['spec']['seed']}" + (f", best client {best['client']}" if best else "")
        clients = pd.DataFrame(run.summary["clients"]).filter(list(_CLIENT_COLUMNS)).rename(columns=_CLIENT_COLUMNS)
        charts = diagnostics.charts(run, f"{part}-{number}-")
        found.append(
            Section(heading, diagnostics.comments(run), charts, clients if best else None, level=2, folded=bool(best))
        )
    return found


def _protocol(spec: Json) -> str:
    momentum = f" and momentum {spec['momentum']:g}" * (spec["optimizer"] == "sgd")
    patience = f", with patience {spec['patience']}" * bool(spec["patience"])
    return (
        f"With {spec['optimizer']}: learning rate {spec['lr']:g}{momentum}, batches of {spec['batch_size']}, and at "
        f"most {spec['rounds']} rounds of {spec['local_epochs']} epoch{'s' * (spec['local_epochs'] > 1)}{patience}."
    )
