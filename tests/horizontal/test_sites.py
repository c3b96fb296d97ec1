"""Horizontal runs on a user's tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit import datasets, horizontal
from flkit.datasets.earlier_runs import EarlierData
from flkit.datasets.exploration import record as explore_into_folder
from flkit.datasets.loading import load_chosen
from flkit.datasets.partitioning.partitions import partition
from flkit.datasets.sites.tables import load_tables
from flkit.datasets.tables.io.formats import TABLE_READERS
from flkit.horizontal import InputError

TABLE = {"dataset": "t.csv", "label": "ILL", "client_column": "site"}


@pytest.fixture(autouse=True)
def table(own_folders, patients):
    patients.to_csv("t.csv", index=False)
    return patients


def load(**options):
    return load_chosen(datasets.DataSpec.build(TABLE | options))


def test_sites_are_the_clients_and_each_splits_its_own_rows(table):
    data = load()
    dealt = partition(data, datasets.PartitionSpec())
    assert data.sites == ["east", "NA", "west"]
    for number, (name, rows) in enumerate(zip(data.sites, dealt.rows, strict=True)):
        assert set(data.site_assignment.of_row[np.concatenate(list(rows.values()))]) == {number}
        size = (table["site"] == name).sum()
        assert [len(part) for part in rows.values()] == pytest.approx([0.6 * size, 0.1 * size, 0.3 * size], abs=1)
    assert sorted(np.concatenate(list(data.rows.values()))) == list(range(len(table)))
    assert dealt.counts.sum(axis=0).tolist() == data.class_counts("train").tolist()


def test_a_table_is_the_same_data_on_a_cpu_that_rounds_otherwise(table, monkeypatch):
    table.assign(dose=np.exp(9 * table["dose"])).to_csv("t.csv", index=False)
    here = load()
    arcsinh = np.arcsinh
    monkeypatch.setattr(np, "arcsinh", lambda *given, **more: np.nextafter(arcsinh(*given, **more), np.inf))
    there = load()
    assert there.table.about != here.table.about
    assert there.fingerprint == here.fingerprint
    table.assign(dose=np.exp(9 * table["dose"]) + 1e-9 * (table.index == 5)).to_csv("t.csv", index=False)
    assert load().fingerprint != here.fingerprint


def test_held_out_rows_have_no_say_in_scaling_or_categories(table):
    data = load()
    ordered = table.sort_values("site", key=lambda site: site.str.lower(), kind="stable").reset_index(drop=True)
    age = data.table.about["features"]["columns"][0]
    train = ordered["age"][data.rows["train"]]
    assert age["scales"] == [pytest.approx([train.mean(), train.std(ddof=0)])]
    ordered.loc[np.append(data.rows["test"], data.rows["validation"]), ["age", "ward"]] = 1000, "secret"
    ordered.to_csv("t.csv", index=False)
    assert load().table.about == data.table.about


def test_a_file_a_site_trains_what_a_site_column_does(run, table):
    Path("sites").mkdir()
    east, north, west = (table[table["site"] == name].drop(columns="site") for name in ("east", "NA", "west"))
    east.iloc[:, ::-1].to_csv("sites/east.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    north.rename(columns=str.upper).iloc[:, ::-1].to_excel("sites/NA.xlsx", index=False)
    west.to_parquet("sites/west.parquet")
    Path("sites/README.txt").write_text("Exports")
    whole = run(**TABLE, rounds=8, lr=0.01, report=True)
    assert whole.summary["test"]["accuracy"] > 0.85
    assert "same class" not in repr(whole)
    assert whole.sites == ["east", "NA", "west"]
    for dataset in ("sites", ["sites/west.parquet", "sites/east.csv", "sites/NA.xlsx"]):
        assert (
            run(dataset=dataset, label="ill", rounds=8, lr=0.01).summary["weights_sha256"]
            == (whole.summary["weights_sha256"])
        )
    page = (whole.folder / "report.html").read_text(encoding="utf-8")
    assert "to hold IDs: patient" in page


def test_a_table_without_sites_is_dealt_and_one_with_sites_can_be_dealt_anew(table):
    table.loc[:4, "ill"] = None
    table.to_csv("t.csv", index=False)
    for options in ({"client_column": None}, {"partition": "dirichlet"}):
        dealt = horizontal.partition(**TABLE | options, clients=5, alpha=1, report=False)
        assert dealt.counts.shape == (5, 2)
        assert "no label: 5" in repr(dealt)
    assert "2: west" in repr(datasets.explore(**TABLE, report=False))


def test_a_train_and_a_test_file_are_splits_and_not_sites(table):
    table[:250].to_csv("train.csv", index=False)
    table[250:].to_csv("test.csv", index=False)
    data = load(dataset=["train.csv", "test.csv"], client_column=None, drop="site,age")
    assert (data.sites, len(data.rows["test"]), data.pooled) == ([], 50, False)
    assert [column["name"] for column in data.table.about["features"]["columns"]] == ["dose", "ward"]


def test_a_model_that_only_knows_the_commonest_class_is_pointed_out(run, table):
    table.assign(ill=np.arange(300) % 15 == 0).to_csv("t.csv", index=False)
    assert "every test row the same class" in repr(run(**TABLE))


def test_other_columns_are_another_run(run):
    out = run(**TABLE).folder
    assert run(**TABLE | {"label": "ill"}, out=out).folder == out
    with pytest.raises(InputError, match="holds another run"):
        run(**TABLE, drop="age", out=out)


def test_a_study_varies_a_table_s_options():
    Path("s.toml").write_text(
        'title = "Ages"\nseeds = [0]\n[base]\ndataset = "t.csv"\nlabel = "ill"\nclient_column = "site"\nrounds = 1\n'
        '[axes]\ndrop = ["age", "dose"]\nstrategy = ["fedavg", "centralized"]\n'
    )
    study = horizontal.study("s.toml", workers=1, progress=False, report=False)
    runs = [horizontal.load(path.parent) for path in study.folder.glob("runs/*/summary.json")]
    assert len({one.summary["weights_sha256"] for one in runs}) == 4


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"label": None, "client_column": None}, {}, "with --label COLUMN"),
        ({"label": None}, {}, "with --label COLUMN"),
        ({"dataset": "digits"}, {}, "digits is no table"),
        ({"label": "il"}, {}, 'Did you mean "ill"'),
        ({"drop": "agee"}, {}, 'Did you mean "age"'),
        ({"drop": "ill"}, {}, "--label and to --drop"),
        ({"drop": "age,dose,ward"}, {}, "no column to learn from"),
        ({"label": "site"}, {}, "a column of its own"),
        ({"alpha": 0.1}, {}, "3 sites in t.csv are the clients"),
        ({"clients": 4}, {}, "3 sites in t.csv are the clients"),
        ({"client_column": None, "partition": "sites"}, {}, "names no sites"),
        ({}, {"ill": "yse"}, 'only one row has the label "yse"'),
        ({}, {"site": ""}, "no site for 1 of the rows"),
        ({}, {"site": "wset"}, 'site "wset" has under 2'),
    ],
)
def test_bad_tables_and_options_are_refused(table, options, change, message):
    table.loc[0, list(change)] = list(change.values())
    table.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=message):
        horizontal.partition(**TABLE | options)


@pytest.mark.parametrize("options", [{}, {"client_column": None}, {"drop": "patient"}, {"split": "silos"}])
def test_a_patient_s_rows_stay_in_one_split(table, options):
    table = table.sort_values("site", key=lambda site: site.str.lower()).assign(patient=np.arange(300) // 6)
    table.to_csv("t.csv", index=False)
    data = load(**options)
    assert sum(len(set(rows // 6)) for rows in data.rows.values()) == 50
    assert sorted(np.concatenate(list(data.rows.values()))) == list(range(300))
    assert "patient" not in [column["name"] for column in data.table.about["features"]["columns"]]


def test_a_patient_in_a_train_and_in_a_test_file_is_refused(table):
    table[:250].to_csv("train.csv", index=False)
    table[240:].to_csv("test.csv", index=False)
    files = {"dataset": ["train.csv", "test.csv"]}
    with pytest.raises(InputError, match=r'same "patient" are in more than one of the given splits \(10 times'):
        load(**files)
    assert (len(load(**files, split="official").rows["test"]), load(**files, split="pooled").pooled) == (60, True)


def test_a_column_that_gives_the_label_away_is_pointed_out(table):
    assert "label away" not in repr(datasets.explore(**TABLE, report=False))
    table.assign(treated=table["ill"]).to_csv("t.csv", index=False)
    assert '"treated" (AUC 1.000 alone)' in repr(datasets.explore(**TABLE, report=False))


def site_files(table, column, north, south):
    Path("sites").mkdir(exist_ok=True)
    table[:150].assign(**{column: np.resize(north, 150)}).to_csv("sites/Val d Hebron.csv", index=False)
    table[150:].assign(**{column: np.resize(south, 150)}).to_csv("sites/south.txt", index=False, sep="\t")
    return load(dataset="sites", client_column=None)


def test_site_files_must_code_alike_and_may_lack_classes(table):
    for *coding, message in (
        ("ill", [0, 1], [1, 2], "numbers its classes from 1"),
        ("ill", ["yes", "no"], ["Y", "N"], "Spell the classes alike"),
        ("dose", ["95%", "91%"], [95, 91], "scales may differ"),
    ):
        with pytest.raises(InputError, match=message):
            site_files(table, *coding)
    for north, south in (("abc", "b"), ("a", "b"), ("01", "23")):
        data = site_files(table, "ill", list(north), list(south))
        assert (data.sites, data.classes) == (["south", "Val d Hebron"], tuple(sorted({*north, *south})))
    table.assign(ill=np.arange(300) % 2 + (table["site"] == "east")).to_csv("t.csv", index=False)
    assert load().classes == ("0", "1", "2")


def test_files_that_disagree_are_refused(table):
    for other, message in (
        (table.drop(columns="age"), 't.csv has the column "age", and u.csv does not'),
        (table.assign(ill=(table["ill"] == "yes") * 1), '"ill" holds words in t.csv and numbers in u.csv'),
    ):
        other.to_csv("u.csv", index=False)
        with pytest.raises(InputError, match=message):
            load(dataset=["t.csv", "u.csv"])
    table.assign(age=None, ward=None).to_csv("u.csv", index=False)
    assert len(load(dataset=["t.csv", "u.csv"]).y) == 600


def test_a_table_reader_in_the_registry_serves_a_folder_of_sites(table, monkeypatch):
    monkeypatch.setitem(TABLE_READERS, ".jsonl", lambda path, name, header: pd.read_json(path, lines=True))
    Path("sites").mkdir()
    for name, rows in table.groupby("site"):
        rows.drop(columns="site").to_json(f"sites/{name}.jsonl", orient="records", lines=True)
    np.testing.assert_allclose(load(dataset="sites", client_column=None).x, load().x, atol=1e-6)


def test_a_folder_that_reported_other_leaks_still_knows_its_table():
    data = load()
    about = data.table.about | {"giveaways": {"age": 0.951}}
    earlier = replace(data, table=replace(data.table, about=about))
    folder = explore_into_folder(datasets.DataSpec(), earlier, Path("earlier")).folder
    assert load(out=folder).fingerprint == earlier.fingerprint != data.fingerprint


def test_a_folder_of_the_first_release_keeps_its_positive_class(table):
    table.assign(ill=np.where(table.index % 3, "survived", "died")).to_csv("t.csv", index=False)
    assert load().classes == ("survived", "died")
    # That release had no --positive to record, and took the classes in natural order.
    earlier = load_tables(datasets.DataSpec.build(TABLE | {"positive": "survived"}), jointly=True)
    del earlier.table.about["positive"]
    with pytest.MonkeyPatch.context() as patch:
        stored = EarlierData(earlier.fingerprint, {"classes": ["died", "survived"], "table": earlier.table.about})
        patch.setattr("flkit.datasets.loading.earlier_data", lambda out: [stored])
        assert load().classes == ("died", "survived")
