import json

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from flkit.datasets.tables.features.encoder import Features
from flkit.datasets.tables.features.label_leaks import leak_scores, scores_alone
from flkit.datasets.tables.features.moments import column_statistics
from flkit.datasets.tables.identifiers import row_groups
from flkit.datasets.tables.labels import read_labels
from flkit.datasets.tables.reader import read_table
from flkit.shared.errors import InputError


def typed(text=(), **columns):
    return read_table(pd.DataFrame(columns), text=text).frame


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return typed(
        age=np.where(rng.random(300) < 0.1, np.nan, rng.integers(20, 90, 300)),
        income=rng.lognormal(8, 2, 300),
        stamp=1.7e15 + rng.normal(size=300),
        ward=rng.choice(["a", "A ", "b", "c", None], 300),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 300), "D"),
        smoker=rng.random(300) < 0.05,
    )


def test_plain_columns_come_out_as_scikit_learn_has_them():
    rng = np.random.default_rng(0)
    frame = typed(x=rng.normal(5, 3, 200), c=rng.choice(list("abc"), 200))
    train = frame[:150]
    test = frame[150:]
    scores = StandardScaler().fit(train[["x"]]).transform(test[["x"]])
    expected = np.hstack([scores, OneHotEncoder(sparse_output=False).fit(train[["c"]]).transform(test[["c"]])])
    np.testing.assert_allclose(Features.fit(train).transform(test), expected, atol=1e-6)


def test_sites_agree_on_what_their_pooled_rows_would_give(frame):
    frame = frame.sort_values("age").drop(columns="stamp")  # The last site has no age at all.
    sites = {str(at): column_statistics(frame[at:end]) for at, end in ((0, 40), (40, 290), (290, 300))}
    np.testing.assert_allclose(Features.agree(sites).transform(frame), Features.fit(frame).transform(frame), atol=1e-6)
    with pytest.raises(InputError, match='"x" holds numbers at a and categories at b'):
        Features.agree({"a": column_statistics(typed(x=[1, 2])), "b": column_statistics(typed(x=["u", "v"]))})


def test_a_measurement_that_repeats_only_across_small_sites_is_no_id():
    sites = {str(site): column_statistics(typed(age=np.arange(20, 70, 10) + site % 3)) for site in range(8)}
    assert Features.agree(sites).columns == ["age"]


def test_saved_features_give_the_same_bits_whatever_the_case_and_order_of_columns(frame):
    features = Features.fit(frame)
    again = Features.from_json(json.loads(json.dumps(features.to_json(), allow_nan=False)))
    inputs = features.transform(frame)
    assert (inputs.dtype, inputs.shape) == (np.float32, (300, 2 + 2 + 1 + 4 + 1 + 1))
    assert inputs.tobytes() == again.transform(frame.rename(columns=str.upper).iloc[:, ::-1]).tobytes()
    assert inputs[:, 4].std() == pytest.approx(1, abs=0.05)
    assert again.categorical == ["ward"]


def test_rare_unseen_and_missing_categories():
    features = Features.fit(typed(c=["a"] * 60 + ["b"] * 60 + ["rare", "NA"]))
    rows = features.transform(typed(["c"], c=["B", "rare", "new", "?", "a"]))
    assert rows.tolist() == np.eye(4)[[1, 2, 2, 3, 0]].tolist()
    assert Features.fit(typed(c=["a", "b"] * 9)).transform(typed(c=["new"])).tolist() == [[0, 0]]
    assert Features.fit(typed(c=[f"c{n}" for n in range(500)] * 12)).width == 101


def test_an_outlier_does_not_flatten_the_other_values():
    values = np.append(np.random.default_rng(0).normal(100, 15, 999), 1e7)
    inputs = Features.fit(typed(x=values)).transform(typed(x=values))
    assert inputs[:-1].std(axis=0).max() > 0.3
    assert np.abs(inputs).max() == 6


def test_useless_columns_are_dropped_with_a_reason():
    rng = np.random.default_rng(0)
    sparse = rng.choice(10**7, 100, replace=False)
    frame = typed(
        row=np.arange(100), PatientID=sparse, salary=sparse, name=[f"n{n}" for n in range(100)],
        same=0.1, word="x", empty=None, ticked=[1, None] * 50,
    )  # fmt: skip
    features = Features.fit(frame)
    assert features.columns == ["salary", "ticked"]
    assert [name for name, why in features.dropped.items() if "IDs" in why] == ["row", "PatientID", "name"]
    assert [name for name, why in features.dropped.items() if "constant" in why] == ["same", "word"]


@pytest.mark.parametrize("name", ["PatientNo", "PATIENTID", "patient", "Patient #", "case", "hadm_id", "RecordNumber"])
def test_an_id_is_known_by_its_name_even_if_some_repeat(name):
    ids = np.random.default_rng(0).choice(900_000, 400, replace=False) + 100_000
    ids[:5] = ids[5:10]
    assert Features.fit(typed(**{name: ids, "amount paid": ids})).columns == ["amount paid"]


def test_codes_and_measurements_are_no_ids():
    rng = np.random.default_rng(0)
    serial = np.arange(400)
    serial[:5] += 5
    codes = {"case": serial % 2, "ward_id": serial % 12, "PT": serial % 30, "visit number": serial % 25}
    assert Features.fit(typed(**codes, cost=rng.integers(0, 1000, 400), serial=serial)).dropped.keys() == {"serial"}
    assert row_groups(typed(**codes, x=rng.random(400), town=[f"{n % 50} town" for n in serial])) is None


def test_rows_of_one_patient_and_copies_are_grouped():
    rng = np.random.default_rng(0)
    visits = np.arange(120) // 4
    names = [f"P{number}" for number in visits]
    for columns in (
        {"Subject": visits, "stay_id": np.arange(120) // 2},
        {"who": names},
        {"who": [f"{n}x" for n in names]},
    ):
        assert row_groups(typed(**columns, x=rng.random(120))).codes.tolist() == visits.tolist()
    assert row_groups(typed(a=rng.random(30)[visits], b=rng.random(30)[visits], c=visits)).column is None
    assert row_groups(typed(patient=[*names[::4], "unknown", "unknown", None, None], x=rng.random(34))) is None
    assert row_groups(typed(age=rng.integers(20, 90, 120), sex=rng.integers(0, 2, 120))) is None


def test_a_code_is_one_category_with_or_without_a_point():
    features = Features.fit(typed(["c"], c=["1.0", "1", "2.0", "2,0"] * 9))
    new = typed(["c"], c=["1", "2.00", "02"])
    assert (features.transform(new).tolist(), features.unseen(new)) == ([[1, 0], [0, 1], [0, 0]], {"c": 1})
    assert typed(["id"], id=["1.0", "1"])["id"].tolist() == ["1.0", "1"]


def test_each_column_is_scored_alone():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    frame = typed(copy=np.array(list("abc"))[y], noise=rng.random(600))
    assert scores_alone(frame, y) == {"copy": 1, "noise": pytest.approx(0.5, abs=0.06)}
    assert scores_alone(frame, y * 1.5, regression=True) == {"copy": 1, "noise": pytest.approx(0, abs=0.2)}


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_iris, datasets.load_wine])
def test_an_honest_strong_predictor_is_no_leak(load):
    frame, y = load(return_X_y=True, as_frame=True)
    assert leak_scores(frame, y.to_numpy()) == {}
    rows = np.random.default_rng(0).permutation(len(y))[: len(y) * 6 // 10]
    assert leak_scores(frame, y.to_numpy()[rows], rows) == {}


def test_copies_recodings_and_near_copies_of_the_label_are_leaks():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    nearly = np.where(np.arange(600) < 12, 1 - y, y)
    leaks = {
        "copy": y,
        "recoded": np.array(["home", "ward"])[y],
        "near_copy": nearly,
        "noisy_copy": y + rng.normal(0, 0.2, 600),
        "noisy_near_copy": nearly + rng.normal(0, 0.01, 600),
        "thresholded": np.where(y, 126 + rng.exponential(40, 600), rng.uniform(70, 126, 600)),
        "days_in_care": nearly * rng.exponential(5, 600),
        "measured_afterwards": np.where(nearly, rng.normal(size=600), np.nan),
    }
    assert leak_scores(typed(**leaks, strong=rng.normal(2.6 * y)), y).keys() == leaks.keys()
    amount = rng.normal(size=600)
    frame = typed(in_cents=100 * amount, related=rng.normal(amount))
    assert list(leak_scores(frame, amount, regression=True)) == ["in_cents"]


def test_a_missing_column_or_another_kind_is_refused(frame):
    features = Features.fit(frame[["age"]])
    with pytest.raises(InputError, match='lacks column "age"'):
        features.transform(frame[["ward"]])
    with pytest.raises(InputError, match='held numbers in training, and here holds categories such as "old"'):
        features.transform(typed(age=["old"]))
    assert features.transform(typed(age=["-"])).tolist() == [[0, 1]]


def labels(values, task="auto"):
    return read_labels(read_table(pd.DataFrame({"y": values, "x": 0})), "Y", task)


@pytest.mark.parametrize(
    ("values", "classes", "codes"),
    [
        (["yes.", "yes", "no", "no.", "yes"], ("no", "yes"), [1, 1, 0, 0, 1]),
        (["yes", " Yes", "no", "?", "yes"], ("no", "yes"), [1, 1, 0, -1, 1]),
        (["yes", "Unknown", "no", "-"], ("no", "yes"), [1, -1, 0, -1]),
        (["-", "+", "++"], ("+", "++", "-"), [2, 0, 1]),
        ([True, False, None], ("false", "true"), [1, 0, -1]),
        (["1.0", "0", "1"], ("0", "1"), [1, 0, 1]),
        (["disease", "no disease"], ("no disease", "disease"), [1, 0]),
        ([10, -1, 2, -2], ("-2", "-1", "2", "10"), [3, 1, 2, 0]),
        (["stage 10", "stage 2", "none"], ("none", "stage 2", "stage 10"), [2, 1, 0]),
    ],
)
def test_classes(values, classes, codes):
    found = labels(values)
    assert (found.classes, found.y.tolist(), found.known.tolist()) == (classes, codes, [code >= 0 for code in codes])
    assert found.task == ("binary" if len(classes) == 2 else "multiclass")


def test_amounts_are_predicted_as_numbers_unless_classes_are_asked_for():
    assert labels([0.5, 1.5, None, 2]).known.tolist() == [True, True, False, True]
    assert [labels(list(range(30)) * 2, task).task for task in ("auto", "classification")] == [
        "regression",
        "multiclass",
    ]
    assert labels([1, 2, 3], "regression").y.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (["a", "A"], "auto", "nothing to learn"),
        ([None, None], "regression", "no value"),
        ([0, 1] * 20 + [0.5], "auto", "in one row 0.5"),
        (["a", "b"], "regression", "regression needs"),
        ([f"n{n}" for n in range(50)], "auto", "too many for classes"),
        (["2024-01-01", "2024-01-02"], "auto", "dates"),
    ],
)
def test_bad_labels(values, task, message):
    with pytest.raises(InputError, match=message):
        labels(values, task)


def test_a_final_full_stop_makes_no_new_category():
    clean = pd.DataFrame({"city": ["Oslo", "admin.", "Bern"] * 10})
    dotted = clean.copy()
    dotted.loc[0, "city"] = "Oslo."
    features = Features.fit(dotted)
    assert features == Features.fit(clean)
    new = pd.DataFrame({"city": ["Oslo.", "admin", "Bern"]})
    assert np.array_equal(features.transform(new), features.transform(clean[:3]))
    assert not features.unseen(new)
