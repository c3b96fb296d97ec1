import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from flkit import vertical
from flkit.datasets.pima import load_pima
from flkit.shared.stats.comparisons import holm
from flkit.vertical import DivergedError, InputError

SMALL = {"folds": 2, "repeats": 1, "epochs": 2, "report": False, "progress": False, "workers": 1}


def test_two_hospitals_gain_by_split_learning():
    result = vertical.pima(clients=2)
    table = result.table
    summary = result.summary
    assert table.loc["split", "auc"] >= 0.83
    assert table.loc["split", "accuracy"] >= 0.755
    assert table.loc["split", "auc"] > table.loc[["hospital_1", "hospital_2"], "auc"].max()
    assert table.loc["split_private", "auc"] >= 0.82
    assert summary["spec"]["columns"]["hospital_1"] == ["Pregnancies", "Glucose", "BloodPressure", "SkinThickness"]
    assert (summary["rows"], len(result.scores)) == (768, 20 * 5)
    assert summary["bytes"]["up"] == summary["bytes"]["down"] == 768 * 4 * 30 * 16 * 4 // 5
    scores = result.scores.pivot(index="fold", columns="model", values="auc")
    gain = summary["gains"]["hospital_1"]["auc"]
    paired = scores["split"] - scores["hospital_1"]
    assert gain["high"] == pytest.approx(paired.mean() + 2.093 * paired.std() * (1 / 20 + 1 / 4) ** 0.5, abs=1e-5)
    assert (result.folder / "report.html").read_text(encoding="utf-8").count("data:image/png") == 7
    assert result.plot().get_xlabel() == "held-out AUC"


@pytest.mark.parametrize("clients", [3, 8])
def test_every_column_goes_to_one_hospital(clients):
    columns = vertical.pima(clients=clients, **SMALL).summary["spec"]["columns"]
    assigned = [column for own in columns.values() for column in own]
    assert (len(columns), len(assigned), len(set(assigned))) == (clients, 8, 8)


def test_the_blog_s_protocol_is_one_descriptive_split():
    result = vertical.pima(protocol="blog")
    (record,) = result.records
    assert (len(record["labels"]), sum(record["labels"])) == (154, 54)
    assert result.summary["bytes"]["up"] == 50 * 614 * 8 * 4
    assert "descriptive" in result.verdict
    assert 0.68 <= result.table.loc["split", "accuracy"] <= 0.78


def test_neither_workers_nor_an_interruption_change_the_result():
    whole = vertical.pima(out="whole", **SMALL)
    cut = vertical.pima(out="cut", **SMALL | {"workers": 2})
    assert cut.summary == whole.summary
    for name in ("summary.json", "records/0002.json"):
        (cut.folder / name).unlink()
    assert vertical.pima(out="cut", **SMALL).summary == vertical.load("whole").summary


def test_hospital_names_stay_text():
    result = vertical.pima(columns={"=1+1": "glucose, AGE", "<b>$_{$": ["BMI"]}, **SMALL | {"report": True})
    assert result.summary["spec"]["columns"]["=1+1"] == ["Glucose", "Age"]
    assert "\n'=1+1," in (result.folder / "report/comparison.csv").read_text(encoding="utf-8")
    assert "<b>" not in (result.folder / "report.html").read_text(encoding="utf-8") + result._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"a": "Glucos", "b": "Age"}}, 'Did you mean "Glucose"'),
        ({"columns": {"a": "Age", "b": "age"}}, "goes to a and again to b"),
        ({"columns": {"a": "Outcome", "b": "Age"}}, "is the label"),
        ({"columns": {"split": "BMI", "b": "Age"}}, 'cannot be called "split"'),
        ({"columns": {"a": "BMI", "b": "Age"}, "clients": 3}, "names 2 hospitals, not 3"),
        ({"protocol": "blog", "folds": 3}, "single split"),
        ({"client": 2}, 'Did you mean "clients"'),
    ],
)
def test_bad_options_are_refused_with_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        vertical.pima(**options)


def test_divergence_gives_no_result():
    with pytest.raises(DivergedError):
        vertical.pima(lr=1e20, **SMALL)


def test_the_summary_follows_from_the_held_out_predictions():
    result = vertical.pima(**SMALL | {"folds": 4, "epochs": 8})
    labels = load_pima()["Outcome"]
    folds = [(labels[r["test_rows"]], np.array(r["models"]["split"]["probabilities"])) for r in result.records]
    for metric, score in (("accuracy", accuracy_score), ("f1", f1_score), ("auc", roc_auc_score)):
        scores = [score(truth, p if metric == "auc" else p >= 0.5) for truth, p in folds]
        expected = {"mean": np.mean(scores), "std": np.std(scores, ddof=1)}
        assert result.summary["models"]["split"][metric] == pytest.approx(expected)
        gains = result.gains.query(f"metric == '{metric}'")
        assert gains["p_holm"].tolist() == holm(gains["p"].tolist()) != gains["p"].tolist()
