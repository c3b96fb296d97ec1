"""The course report's sections on the two baselines: all rows pooled, and each client alone."""

from statistics import fmean

import pandas as pd

from ....shared.reporting.report import Section
from ....shared.storage.run_folder import Json
from ....shared.study.cells import cell_name
from ....shared.study.rows import finished, format_mean
from ...reporting import diagnostics
from ...result import Run
from ..records import HorizontalStudyRecords
from .grid import ALONE_PART, POOLED_PART

# Each table's headings, by the measure or the key that its column shows.
_POOLED_COLUMNS = {"rounds_run": "rounds", "validation_accuracy": "validation", "test_accuracy": "test"}
_ALONE_COLUMNS = {
    "rounds_run": "most rounds",
    "own_validation_accuracy": "own validation rows",
    "validation_accuracy": "common validation",
    "test_accuracy": "common test",
    "best_client_accuracy": "best client, common test",
}
_CLIENT_COLUMNS = {
    "client": "client",
    "train_rows": "training rows",
    "validation_accuracy": "own validation rows",
    "common_validation_accuracy": "common validation",
    "common_test_accuracy": "common test",
}
_POOLED_TEXT = "One model on all training rows, restored to its best epoch by validation accuracy."
_ALONE_TEXT = (
    "Scores are means over the clients. Each trains alone, and stops by its own validation rows. Those flatter it, "
    "since a client with one class is perfect on them. So the common validation set picks the best client. That "
    "client's history is on its own rows, and all else about it is on the common sets."
)


def sections(study: HorizontalStudyRecords) -> list[Section]:
    """Return the sections of the baselines that the study has."""
    return [
        *_baseline_sections(study, POOLED_PART, "Centralized baseline", _POOLED_TEXT, _POOLED_COLUMNS),
        *_baseline_sections(study, ALONE_PART, "Local-only baseline", _ALONE_TEXT, _ALONE_COLUMNS),
    ]


def best_cell(study: HorizontalStudyRecords, part: str, alpha: float | None = None) -> list[Json]:
    """Return the finished rows of the part's cell with the best validation accuracy, at one alpha if it is given."""
    cells = [finished(group.rows) for group in study.groups() if group.part == part and finished(group.rows)]
    if alpha is not None:
        cells = [rows for rows in cells if study.run_summary(rows[0])["spec"]["alpha"] == alpha]
    return max(cells, key=lambda rows: fmean(row["measures"]["validation_accuracy"] for row in rows), default=[])


def _baseline_sections(
    study: HorizontalStudyRecords, part: str, title: str, text: str, columns: dict[str, str]
) -> list[Section]:
    """Return a table of a baseline's cells, then a subsection on the first finished run of each."""
    cells = {cell_name("", group.labels): group.rows for group in study.groups() if group.part == part}
    if not cells:
        return []
    table = pd.DataFrame(
        {"": name} | {heading: format_mean(rows, measure) for measure, heading in columns.items()}
        for name, rows in cells.items()
    )
    runs = {name: study.open(finished(rows)[0]["run"]) for name, rows in cells.items() if finished(rows)}
    protocols = dict.fromkeys(_describe_protocol(run.summary["spec"]) for run in runs.values())
    result = [Section(title, f"{text}\n\n{' '.join(protocols)}", table=table)]
    for number, (name, run) in enumerate(runs.items(), start=1):
        result.append(_run_section(run, name, chart_prefix=f"{part}-{number}-"))
    return result


def _run_section(run: Run, name: str, chart_prefix: str) -> Section:
    """Return one run's diagnostics. Where clients trained alone, they are the best client's, with a table of all."""
    heading = f"{name}: seed {run.summary['spec']['seed']}"
    charts = diagnostics.charts(run, chart_prefix)
    if "best_client" not in run.summary:
        return Section(heading, diagnostics.comments(run), charts, level=2)
    heading += f", best client {run.summary['best_client']['client']}"
    clients = pd.DataFrame(run.summary["clients"]).filter(list(_CLIENT_COLUMNS)).rename(columns=_CLIENT_COLUMNS)
    return Section(heading, diagnostics.comments(run), charts, clients, level=2, folded=True)


def _describe_protocol(spec: Json) -> str:
    momentum = f" and momentum {spec['momentum']:g}" if spec["optimizer"] == "sgd" else ""
    patience = f", with patience {spec['patience']}" if spec["patience"] else ""
    epochs = "1 epoch" if spec["local_epochs"] == 1 else f"{spec['local_epochs']} epochs"
    return (
        f"With {spec['optimizer']}: learning rate {spec['lr']:g}{momentum}, batches of {spec['batch_size']}, and at "
        f"most {spec['rounds']} rounds of {epochs}{patience}."
    )
