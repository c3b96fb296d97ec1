"""The checks as a user meets them, in a run, a study and a prediction, and the classes and sites too small to score."""

import numpy as np
import pandas as pd
import pytest

from flkit import horizontal
from flkit.horizontal import InputError

ON_SITES = {"dataset": "all.csv", "label": "ill", "client_column": "site", "clients": None, "drop": "patient"}


def at_east(patients, **columns):
    changed = patients.copy()
    for name, values in columns.items():
        changed[name] = patients[name].mask(patients.site == "east", values)
    changed.to_csv("all.csv", index=False)


def test_a_run_and_a_study_stop_until_the_user_has_looked(patients, run):
    at_east(patients, age=patients.age * 365)
    problem = 'At site east, column "age" seems to be in other units'
    with pytest.raises(InputError, match=f"(?s){problem}.*--ignore-checks"):
        run(**ON_SITES)
    with pytest.raises(InputError, match=problem):
        horizontal.study("stopping", **ON_SITES, quick=True, dry_run=True, progress=False)
    result = run(**ON_SITES, ignore_checks=True)
    (warning,) = result.summary["warnings"]
    assert warning.startswith(problem)
    assert "ignore_checks" not in result.manifest["identity"]


@pytest.mark.parametrize(
    ("options", "column", "kind"),
    [
        ({}, "ill", "the other way round"),
        ({"time": "days"}, "ill", "the other way round"),
        ({"label": "ill,old", "drop": "patient,days"}, "ill", "the other way round"),
        ({"time": "days"}, "days", "other units"),
        ({"label": "days", "task": "regression"}, "days", "other units"),
    ],
)
def test_the_labels_of_every_task_are_checked(patients, run, options, column, kind):
    patients = patients.assign(days=patients.age * 9.5, old=1 * (patients.age > 50))
    spoilt = {"ill": patients.ill.map({"yes": "no", "no": "yes"}), "days": patients.days / 365}
    at_east(patients.assign(ward="a"), **{column: spoilt[column]})
    with pytest.raises(InputError, match=f'At site east, column "{column}" seems to be (coded|in) {kind}'):
        run(**ON_SITES | options)


def test_an_empty_column_warns_in_training_and_stops_a_prediction_that_needs_it(patients, run):
    at_east(patients, dose=np.nan)
    result = run(**ON_SITES)
    assert result.summary["warnings"] == [
        'At site east, column "dose" is empty or nearly so. '
        "A network keeps those rows; an exact model drops them, unless --missing is indicator."
    ]
    assert result.predict(patients).attrs["notes"] == []
    assert '"dose" is empty' in result.predict(patients.assign(dose=np.nan)).attrs["notes"][0]
    with pytest.raises(InputError, match='"age" is empty, and the model needs it'):
        horizontal.predict(result, patients.assign(age=np.nan))
    assert len(horizontal.predict(result, patients.assign(age=np.nan), ignore_checks=True)) == len(patients)


def test_a_site_with_one_event_takes_part(patients, run):
    first = patients.index[patients.site == "east"][0]
    at_east(patients, ill=pd.Series("no", patients.index).mask(patients.index == first, "yes"))
    summary = run(**ON_SITES).summary
    assert [client["site"] for client in summary["clients"] if client["train_rows"]] == ["east", "NA", "west"]
    assert 'Site east took part, but has no AUC of its own: class "yes" could not be scored' in summary["warnings"][-1]


@pytest.mark.parametrize("dataset", ["all.csv", ["train.csv", "test.csv"]])
def test_a_class_with_one_row_trains_and_is_named(patients, run, dataset):
    patients.loc[7, "ill"] = "rare"
    patients.to_csv("all.csv", index=False)
    patients[:200].to_csv("train.csv", index=False)
    patients[200:].to_csv("test.csv", index=False)
    result = run(dataset=dataset, label="ill")
    assert np.sum(result.manifest["counts"], axis=0)[result.data["classes"].index("rare")] == 1
    assert result.summary["warnings"][0].startswith('Class "rare" could not be scored')
    assert "auc" in result.summary["test"]
