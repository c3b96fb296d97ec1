"""From the user's tables to the rows that are compared."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from flkit.vertical import InputError, TableSpec


def test_rows_match_by_id_and_every_loss_is_counted(tables, compare):
    clinic = tables["clinic"].iloc[:280].copy()
    lab = tables["lab"].iloc[10:].copy()
    clinic.loc[20:24, "outcome"] = None
    lab.loc[30, "patient"] = None
    result = compare({"clinic": clinic, "lab": lab})
    assert result.summary["rows"] == 264
    assert result.summary["matching"] == {
        "matched": 269,
        "unlabelled": 5,
        "tables": {"clinic": {"rows": 280, "lost": 11, "no_id": 0}, "lab": {"rows": 290, "lost": 21, "no_id": 1}},
    }
    assert "269 rows matched by ID: clinic lost 11 of 280 and lab lost 21 of 290." in result.overview().findings
    assert list(result.summary["dropped"]["clinic"]) == ["site"]


def test_neither_row_order_nor_the_form_of_the_tables_changes_the_result(tables, compare):
    tables["clinic"].sample(frac=1, random_state=1).to_csv("clinic.csv", index=False)
    tables["lab"].iloc[::-1, ::-1].rename(columns={"patient": "PID"}).to_csv("x.csv", index=False, sep=";", decimal=",")
    models = compare(tables).summary["models"]
    for id_ in (["patient", "pid"], "patient,pid", {"clinic": "patient", "lab": "PID"}):
        assert compare(["clinic.csv", "lab=x.csv"], id=id_).summary["models"] == models


def test_one_table_is_divided_whatever_its_order_and_needs_no_id(tables, compare):
    table = tables["clinic"].merge(tables["lab"]).drop(columns="patient")
    one, other = (compare(rows, id=None, clients=3).summary for rows in (table, table.iloc[::-1]))
    assert one["models"] == other["models"]
    assert list(one["columns"].values()) == [["age", "smoker", "ward"], ["seen", "site"], ["iron", "sugar"]]
    asked = compare(table, id=None, columns={"a": "AGE", "b": ["sugar", "site"]})
    assert asked.summary["columns"] == {"a": ["age"], "b": ["site", "sugar"]}


def test_labels_may_have_a_table_of_their_own(tables, compare):
    labels = tables["clinic"][["patient", "outcome"]]
    clinic = tables["clinic"].drop(columns="outcome")
    apart = {"registry": labels, "clinic": clinic, "lab": tables["lab"]}
    result = compare(apart)
    assert result.summary["models"] == compare(tables).summary["models"]
    assert result.predict(apart).equals(result.predict(tables))


def test_ids_are_text_and_near_misses_are_shown(tables, compare):
    tables["clinic"]["patient"] = [f"{number:03}" for number in range(300)]
    tables["lab"]["patient"] = range(300)
    summary = compare(tables).summary
    assert summary["rows"] == 200
    assert 'clinic has "000" where lab has "0"' in summary["notes"][0]


def test_little_overlap_is_refused_unless_it_is_meant(tables, compare):
    tables["lab"].loc[100:, "patient"] += "b"
    with pytest.raises(InputError, match=r'Only 100 of .* clinic has "0100", .* lab has "0100b", .*--min-overlap'):
        compare(tables, min_overlap=0.4)
    assert compare(tables).summary["notes"][0].startswith("Only 100 of the shortest table's 300 IDs")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda lab: pd.concat([lab, lab[7:9]]), {}, 'of lab has duplicate IDs: 2 .* "0007", "0008"'),
        (lambda lab: lab.assign(patient=range(300)), {}, 'No ID is in every table.* lab has "0", "1".* leading zeros'),
        (lambda lab: lab.rename(columns={"patient": "who"}), {}, 'lab has no column "patient".*--id lab=COLUMN'),
        (lambda lab: lab.assign(outcome=1), {}, 'clinic and lab each have a column "outcome"'),
        (lambda lab: lab[["patient"]], {}, "lab has no column to learn from"),
        (lambda lab: lab[:20], {}, "Only 20 matched rows"),
        (pd.DataFrame, {"id": None}, "never by position"),
        (pd.DataFrame, {"label": None}, "--label COLUMN"),
        (pd.DataFrame, {"label": "outcom"}, 'Did you mean "outcome"'),
        (pd.DataFrame, {"label": "clinic=patient"}, "not the ID"),
        (pd.DataFrame, {"drop": "age,sugr"}, 'Did you mean "sugar"'),
        (pd.DataFrame, {"drop": "outcome"}, "also in --label"),
        (pd.DataFrame, {"clients": 2}, "single table"),
        (pd.DataFrame, {"head_sizes": "8,x"}, "--head-sizes should be a valid integer"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tables, compare, change, options, message):
    with pytest.raises(InputError, match=message):
        compare(tables | {"lab": change(tables["lab"])}, **options)
    assert not Path("run0").exists()


def test_a_party_s_name_is_its_own(tables, compare):
    with pytest.raises(InputError, match='Two tables are called "data"'):
        compare(["a/data.csv", "b/data.csv"])
    with pytest.raises(InputError, match='cannot be called "split"'):
        compare({"clinic": tables["clinic"], "split": tables["lab"]})


def test_a_user_s_files_in_the_folder_are_not_replaced(tables, compare):
    Path("predictions.csv").write_text("mine")
    with pytest.raises(InputError, match=r"yet holds predictions\.csv"):
        compare(tables, out=".")


@pytest.mark.parametrize(
    "leak", [lambda sick: np.where(sick, "insulin", "diet"), lambda sick: np.where(sick, 5, np.nan)]
)
def test_a_column_that_gives_the_label_away_is_pointed_out(tables, compare, leak):
    tables["lab"]["treatment"] = leak(tables["clinic"]["outcome"] == "yes")
    (note,) = compare(tables).summary["notes"]
    assert note.startswith('Column "treatment" at lab (AUC 1.000 alone) gives the label away')
    assert compare(tables, drop="treatment").summary["notes"] == []


def test_a_near_copy_of_the_label_is_pointed_out(tables, compare):
    sick = tables["clinic"]["outcome"] == "yes"
    tables["lab"]["billed"] = sick ^ (np.arange(300) % 50 == 0)
    (note,) = compare(tables).summary["notes"]
    assert note.startswith('Column "billed" at lab')
    assert "gives the label away" in note


def test_a_copy_of_a_numeric_label_is_pointed_out(tables, compare):
    tables["lab"]["months"] = 12 * tables["clinic"]["age"]
    (note,) = compare(tables, label="age").summary["notes"]
    assert note.startswith('Column "months" at lab')
    assert "gives the label away" in note


def test_honest_strong_predictors_get_no_note(compare):
    summary = compare(load_breast_cancer(as_frame=True).frame, id=None, label="target").summary
    assert summary["strongest_columns"][0]["score"] > 0.95
    assert summary["notes"] == []


def test_long_tables_get_fewer_repeats_unless_the_user_chose():
    sized = [TableSpec(label="y").sized(rows) for rows in (768, 4521, 30_000, 10**6)]
    assert [(spec.folds, spec.repeats) for spec in sized] == [(5, 4), (5, 2), (5, 1), (1, 1)]
    assert TableSpec(label="y", repeats=3).sized(10**6).folds == 5


def test_a_patient_s_visits_stay_in_one_fold(compare):
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(150, 12))).assign(patient_id=range(150), outcome=rng.integers(2, size=150))
    visits = pd.concat([patients] * 4).rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)
    visits["x0"] += rng.normal(0, 0.01, 600)
    result = compare(visits, id=None, epochs=30, folds=3)
    assert result.table["auc"]["split"] < 0.62
    assert result.summary["notes"] == ['Rows with the same "patient_id" are kept in one fold.']
    assert [len(columns) for columns in result.summary["columns"].values()] == [7, 6]


def test_a_comma_may_be_part_of_a_name(tables, compare):
    tables["lab"]["sugar, fasting"] = tables["lab"]["iron"]
    assert compare(tables, drop="sugar, fasting").summary["columns"]["lab"] == ["iron", "sugar"]
    joined = tables["clinic"].merge(tables["lab"])
    columns = compare(joined, columns={"a": "sugar, fasting,age", "b": "sugar"}).summary["columns"]
    assert columns == {"a": ["age", "sugar, fasting"], "b": ["sugar"]}


def test_another_file_s_copy_of_the_label_is_no_feature(tables, compare):
    tables["lab"]["Outcome"] = tables["clinic"]["outcome"]
    assert compare(tables, label="clinic=outcome").summary["columns"]["lab"] == ["iron", "sugar"]


@pytest.mark.parametrize(("is_count", "other_task"), [(True, "classification"), (False, "regression")])
def test_whole_numbers_say_which_task_they_were_taken_for(tables, compare, is_count, other_task):
    sugar = tables["lab"]["sugar"]
    label = np.random.default_rng(0).poisson(np.exp(sugar / 2 - 1.8)) if is_count else sugar.round().clip(3, 7)
    summary = compare(tables | {"clinic": tables["clinic"].assign(outcome=label)}).summary
    assert bool(summary["classes"]) != is_count
    assert f"pass --task {other_task}" in summary["notes"][0]


@pytest.mark.parametrize("task", ["survival", "multilabel"])
def test_a_task_without_label_noise_is_refused_by_name(tables, compare, task):
    with pytest.raises(InputError, match=f"vertical has no --task {task}"):
        compare(tables, task=task)
