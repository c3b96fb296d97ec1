"""Which task the labels of a table or an .npz file are read for, and which labels are refused."""

import numpy as np
import pandas as pd
import pytest

from flkit.datasets import DataSpec
from flkit.datasets.loading import load_chosen
from flkit.datasets.sites.agreement import agree
from flkit.datasets.sites.site_data import SiteData
from flkit.datasets.tables.features.encoder import Features
from flkit.datasets.task_labels import choose_task
from flkit.shared.errors import InputError

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(2.5, 400)
TABLE = pd.DataFrame(
    {
        "age": RNG.normal(60, 10, 400).round(1),
        "visits": COUNTS,
        "grade": RNG.integers(1, 5, 400),
        "months": RNG.exponential(20, 400).round(1),
        "status": RNG.choice(["Deceased", "Living"], 400),
        "cough": RNG.choice(["yes", "no"], 400),
        "fever": RNG.integers(2, size=400),
    }
)


def table(frame=TABLE, **options):
    frame.to_csv("t.csv", index=False)
    return load_chosen(DataSpec.build({"dataset": "t.csv", **options}))


def inputs_of(data):
    return Features.from_json(data.table.about["features"]).columns


def arrays(y, task="auto", **others):
    columns = {"x": TABLE[["age"]].to_numpy(), "y": y, **others}
    parts = {"train": slice(300), "test": slice(300, None)}
    np.savez("a.npz", **{f"{name}_{part}": own[rows] for name, own in columns.items() for part, rows in parts.items()})
    return load_chosen(DataSpec.build({"dataset": "a.npz", "task": task}))


@pytest.mark.parametrize(
    ("values", "is_regression", "other"),
    [
        (COUNTS, True, "--task classification"),
        (np.arange(400) % 50, True, "--task classification"),
        (np.arange(400) % 10, False, "--task regression"),
        (COUNTS.clip(max=4), False, "--task regression"),
        (np.repeat(np.arange(9), [90, 5, 120, 3, 80, 60, 2, 2, 2]), False, "--task regression"),
        (COUNTS / 4, True, None),
        (COUNTS % 2, False, None),
    ],
)
def test_whole_numbers_are_never_silently_taken_either_way(values, is_regression, other):
    choice = choose_task(values, "It")
    assert choice.is_regression == is_regression
    assert other in choice.note if other else choice.note is None


def test_the_task_option_overrides_the_choice_and_needs_no_note():
    assert (table(label="visits").task.kind, table(label="grade").task.kind) == ("regression", "classification")
    data = table(label="grade", task="regression")
    assert (data.task.kind, data.task_note) == ("regression", None)
    assert (
        data.fingerprint != table(label="grade").fingerprint == table(label="grade", task="classification").fingerprint
    )


def test_no_label_column_is_an_input_and_a_row_needs_all_of_them():
    data = table(TABLE.assign(months=TABLE["months"].mask(TABLE.index < 7)), label="status", time="months")
    np.testing.assert_equal(data.labels, np.column_stack([TABLE["months"], TABLE["status"] == "Deceased"])[7:])
    assert {"status", "months"}.isdisjoint(inputs_of(data))
    data = table(label=["cough", "FEVER"])
    np.testing.assert_equal(data.labels, np.column_stack([TABLE["cough"] == "yes", TABLE["fever"]]))
    assert {"cough", "fever"}.isdisjoint(inputs_of(data))


@pytest.mark.parametrize("labels", [{"label": "months"}, {"label": "status", "time": "months"}])
def test_a_copy_of_an_amount_or_of_a_time_is_reported(labels):
    about = table(TABLE.assign(days=TABLE["months"] * 30), **labels).table.about
    assert (list(about["giveaways"]), about["leak_metric"]) == (["days"], "R²")


def test_arrays_say_their_task():
    findings = TABLE[["fever"]].to_numpy() * np.eye(3)[COUNTS % 3]
    months = TABLE["months"].to_numpy()
    assert arrays(findings).task.names == ("0", "1", "2")
    assert arrays(np.eye(3)[COUNTS % 3]).task.kind == "classification"
    assert arrays(np.eye(3)[COUNTS % 3], "multilabel").task.kind == "multilabel"
    np.testing.assert_equal(arrays(months[:, None]).labels, months)
    np.testing.assert_equal(arrays(COUNTS % 2, time=months).labels, np.column_stack([months, COUNTS % 2]))


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda: table(label="status", task="survival"), "needs --time"),
        (lambda: table(label="status", time="months", task="regression"), "--time is for survival"),
        (lambda: table(label="grade", time="months"), 'holds "2". Write 1 for an event'),
        (lambda: table(label="fever", time="cough"), "holds no numbers"),
        (lambda: table(label="fever", time="fever"), "a column twice"),
        (lambda: table(label="fever", time="months", drop="months"), "given to --time and to --drop"),
        (lambda: table(TABLE.assign(fever=0), label="fever", time="months"), "no event"),
        (lambda: table(TABLE.assign(months=-1.5), label="fever", time="months"), "Count follow-up from 0"),
        (lambda: table(label="fever", task="multilabel"), "--label COL,COL"),
        (lambda: table(label="fever,grade"), "takes a 0 or a 1"),
        (lambda: table(label="fever,cough", task="regression"), "only --task multilabel"),
        (lambda: table(label="cough", task="regression"), "holds no numbers"),
        (lambda: arrays(COUNTS % 2, "survival"), "time_train"),
        (lambda: arrays(COUNTS % 2 + 1, time=COUNTS), "Write 1 for an event"),
        (lambda: arrays(np.where(COUNTS, COUNTS / 3, np.nan)), "has nan in row"),
        (lambda: arrays(COUNTS, "multilabel"), "two or more columns"),
        (lambda: load_chosen(DataSpec.build({"dataset": "digits", "task": "regression"})), "are classes"),
    ],
)
def test_labels_that_do_not_fit_the_task_are_refused(load, message):
    with pytest.raises(InputError, match=message):
        load()


def test_sites_that_chose_different_tasks_are_told_to_name_one():
    TABLE.to_csv("large.csv", index=False)
    TABLE[COUNTS < 4].to_csv("small.csv", index=False)

    def agreed(**options):
        specs = {name: DataSpec.build({"dataset": f"{name}.csv", **options}) for name in ("large", "small")}
        return agree({name: SiteData.load(spec).describe() for name, spec in specs.items()}, [])[0]

    with pytest.raises(InputError, match=r"Site small has labels for classification.*--task"):
        agreed(label="visits")
    assert agreed(label="visits", task="regression")["task"]["kind"] == "regression"
