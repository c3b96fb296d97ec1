from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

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


SMALL = {"id": "patient", "label": "outcome", "folds": 2, "repeats": 1, "boosting": False, "workers": 1}
QUIET = {"progress": False, "report": False}


def test_a_study_names_the_cells_where_a_deployment_loses():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("x").assign(patient=range(400))
    table.assign(outcome=table["x0"] + table["x1"] > 0).to_csv("all.csv", index=False)
    Path("noise.toml").write_text('base = { tables = ["all.csv"], private_embedding = 1 }\naxes.epsilon = [0.01]')
    study = vertical.study("noise.toml", epochs=15, **SMALL, **QUIET)
    (run,) = study.runs.itertuples()
    loss = run.split_private_auc - run.best_party_auc
    assert loss < -0.1
    assert f"scores below the best party alone, in epsilon 0.01 ({loss:.3f})." in study.overview().findings[0]


def test_a_study_compares_a_label_holder_with_no_columns_with_chance(tables):
    tables["clinic"][["patient", "outcome"]].to_csv("labels.csv", index=False)
    tables["lab"].to_csv("lab.csv", index=False)
    Path("one.toml").write_text('base.tables = ["labels.csv", "lab.csv"]\naxes.epochs = [3]')
    study = vertical.study("one.toml", **SMALL, **QUIET)
    assert study.runs["label_holder_auc"].tolist() == [0.5]
    assert "never scores below the label holder alone" in study.overview().findings[0]


def test_a_study_never_reuses_runs_of_an_encoder_without_source(tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("one.toml").write_text('base.tables = ["clinic.csv", "lab.csv"]\naxes.epochs = [1]')
    encoder = eval("lambda inputs, width: nn.Linear(inputs, width)", {"nn": nn, "__name__": "__main__"})
    first, second = (vertical.study("one.toml", encoder=encoder, private=False, **SMALL, **QUIET) for _ in range(2))
    assert first.summary["counts"]["finished"] == second.summary["counts"]["finished"] == 1
    assert first.runs["run"][0] != second.runs["run"][0]
