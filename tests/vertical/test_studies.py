from pathlib import Path

import pytest

from flkit import vertical
from flkit.shared.study.scheduler import Scheduler

STUDY = """
base = {{ tables = {tables}, id = "patient", label = "{label}", folds = 2, repeats = 1, epochs = 2, boosting = false }}
axes.embedding = [2, 4]
"""


@pytest.mark.parametrize(
    ("files", "label", "metric"),
    [('["clinic.csv", "lab=lab.csv"]', "outcome", "auc"), ('{ clinic = "clinic.csv", lab = "lab.csv" }', "age", "r2")],
)
def test_a_study_takes_tables_from_beside_its_file(tables, compare, files, label, metric):
    Path("work").mkdir()
    for name, table in tables.items():
        table.to_csv(f"work/{name}.csv", index=False)
    Path("work/widths.toml").write_text(STUDY.format(tables=files, label=label))
    study = vertical.study("work/widths.toml", progress=False)
    alone = compare(["work/clinic.csv", "work/lab.csv"], label=label, embedding=4)
    assert study.runs[f"split_{metric}"][1] == alone.table[metric]["split"]
    assert study.headline[0] == f"split_{metric}"
    assert (study.folder / "report.html").exists()


def test_a_study_s_runs_have_the_tables_as_they_were_at_its_start(tables, monkeypatch):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("widths.toml").write_text(STUDY.format(tables='["clinic.csv", "lab.csv"]', label="outcome"))
    run = Scheduler.run
    monkeypatch.setattr(Scheduler, "run", lambda *arguments: Path("lab.csv").unlink() or run(*arguments))
    assert vertical.study("widths.toml", progress=False, report=False).summary["counts"]["finished"] == 2
