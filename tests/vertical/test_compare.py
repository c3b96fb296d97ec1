"""What a comparison on the user's tables finds."""

import numpy as np
import pandas as pd
import pytest

from flkit import vertical
from flkit.vertical import InputError, runner

TRAINED = {"epochs": None, "boosting": True, "private": True}


@pytest.fixture
def interaction():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 6)), columns=list("abcdef"))
    return table.assign(outcome=table["a"] * table["d"] > 0)


def test_only_together_do_parties_see_an_interaction(interaction, compare):
    auc = compare(interaction, id=None, epochs=20).table["auc"]
    assert auc["split"] > 0.95
    assert auc[["hospital_1", "hospital_2"]].tolist() == pytest.approx([0.5, 0.5], abs=0.05)


def test_shuffled_labels_leave_every_model_at_chance(interaction, compare):
    interaction["outcome"] = np.random.default_rng(1).permutation(interaction["outcome"])
    result = compare(interaction, id=None, **TRAINED)
    assert list(result.table.index) == ["hospital_1", "hospital_2", "split", "split_private", "centralized", "boosting"]
    assert result.table["auc"].tolist() == pytest.approx([0.5] * 6, abs=0.05)
    assert "beats" not in result.verdict


def test_contributions_add_up_and_noise_contributes_nothing(tables, compare):
    tables["noise"] = tables["lab"][["patient"]].assign(x=np.random.default_rng(1).normal(size=300))
    result = compare(tables, epochs=30)
    parts = result.contributions
    auc = result.table["auc"]
    assert parts["shapley"].sum() == pytest.approx(auc["split"] - 0.5)
    assert abs(parts.loc["noise", "shapley"]) < 0.03 < 0.15 < parts.loc[["clinic", "lab"], "shapley"].min()
    assert parts.loc["noise", "absent"] == pytest.approx(auc["split"], abs=0.01)
    assert parts.loc["lab", "absent"] == pytest.approx(auc["clinic"], abs=0.04)


def test_party_dropout_softens_an_absence(compare):
    """Without it, the model subtracts one party's column from the other's, and is far off with either alone."""
    shared, own = np.random.default_rng(0).normal(size=(2, 1000))
    table = pd.DataFrame({"a": 2 * shared + own, "b": 2 * shared, "outcome": own})
    plain, gentle = (compare(table, id=None, epochs=15, party_dropout=share).contributions for share in (0, None))
    assert plain["absent"].max() < -1 < -0.1 < gentle["absent"].min()


def test_regression_is_scored_and_predicted_in_the_label_s_units(tables, compare):
    tables["clinic"]["outcome"] = 1e6 + 100 * tables["clinic"]["age"] + 1000 * tables["lab"]["sugar"]
    result = compare(tables, **TRAINED | {"epochs": 30, "report": True})
    assert result.table["r2"]["split"] > 0.9 > 0.6 > result.table["r2"]["clinic"]
    assert result.table["r2"]["boosting"] > 0.7
    assert result.verdict.startswith("In R²")
    assert (result.predict(tables)["prediction"] - tables["clinic"]["outcome"]).abs().mean() < 200


def test_many_classes_one_of_them_with_a_single_row(tables, compare):
    tables["clinic"]["outcome"] = ["=rare", *pd.qcut(tables["lab"]["sugar"], 3, ["low", "mid", "<b>high"])[1:]]
    result = compare(tables, **TRAINED | {"epochs": 30, "report": True})
    assert result.table["accuracy"][["split", "boosting"]].min() > 0.8
    assert '"=rare" (1)' in result.summary["notes"][-1]
    assert result.predict(tables).filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 300)
    assert "<b>" not in (result.folder / "report.html").read_text(encoding="utf-8")


def test_folds_without_the_rare_class_give_no_auc(tables, compare):
    tables["clinic"]["outcome"] = ["yes"] + ["no"] * 299
    result = compare(tables, folds=3, boosting=True, report=True)
    scores = result.scores.query("model == 'split'")["auc"]
    assert (scores.count(), scores.mean()) == (1, result.table["auc"]["split"])


def test_a_party_with_nothing_usable_is_at_chance(tables, compare):
    tables["lab"] = tables["lab"][["patient"]].assign(unit="mmol")
    result = compare(tables)
    assert result.table["auc"]["lab"] == pytest.approx(0.5, abs=0.02)
    assert result.predict(tables)["missing_parties"].eq("").all()


def test_a_long_single_split_has_intervals_and_a_short_record(compare):
    a, b = np.random.default_rng(0).normal(size=(2, 60_000))
    result = compare(pd.DataFrame({"a": a, "b": b, "outcome": a > b}), id=None, folds=1, epochs=1)
    assert result.verdict == "In AUC, split learning beats hospital_1 and hospital_2 alone."
    assert (result.records[0]["held_out"], len(result.records[0]["labels"])) == (12_000, 6000)


@pytest.mark.parametrize(("folds", "tasks"), [(3, 3), (1, 4)])
def test_a_run_resumes_and_workers_change_nothing(tables, compare, monkeypatch, folds, tasks):
    whole = compare(tables, folds=folds, workers=2)
    calls = []
    original = runner.CrossValidation.__call__

    def interrupted(cross_validation, task):
        calls.append(task)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original(cross_validation, task)

    monkeypatch.setattr(runner.CrossValidation, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compare(tables, folds=folds, out="cut")
    assert compare(tables, folds=folds, out="cut").summary == whole.summary == vertical.load("cut").summary
    assert len(calls) == tasks + 1
    assert vertical.predict("cut", tables).equals(whole.predict(tables))


def test_a_stored_result_is_announced(tables, compare, capsys):
    compare(tables, out="one")
    assert "stored result" not in capsys.readouterr().err
    compare(tables, out="one")
    assert "stored result" in capsys.readouterr().err


def test_other_data_is_another_run(tables, compare):
    compare(tables, out="one")
    tables["lab"].loc[5, "sugar"] += 1
    with pytest.raises(InputError, match="data fingerprint"):
        compare(tables, out="one")


def test_the_centralized_architecture_is_chosen_on_validation_rows_alone():
    def models(split_loss, split_auc):
        both = {"split": {"validation_loss": [9, split_loss], "auc": split_auc}}
        both["centralized"] = {"validation_loss": [0.5, 9], "auc": 0.7}
        runner.strengthen_baseline(both)
        return both["centralized"]

    assert models(0.6, 0.9)["auc"] == models(0.4, 0.6)["one_encoder"]["auc"] == 0.7
    assert models(0.4, 0.6)["auc"] == 0.6
