"""The verdict judges what a deployment gives, against what each party could really do alone."""

import numpy as np
import pandas as pd
import pytest

from flkit import vertical
from flkit.shared.storage.run_folder import RunFolder
from flkit.vertical.evaluation.verdict import with_verdict


def verdict_of(aucs, label_table=None, label_holder=None):
    """Judge made-up AUCs, given as each model's list over the folds."""
    n_folds = len(aucs["split"])
    records = [{"held_out": 1, "models": {name: {"auc": aucs[name][k]} for name in aucs}} for k in range(n_folds)]
    parties = [name for name in aucs if not name.startswith("split")]
    summary = {
        "rows": 1000,
        "label_holder": label_holder,
        "columns": {party: ["x"] for party in parties},
        "models": {name: {"auc": {"mean": np.mean(folds)}} for name, folds in aucs.items()},
        "matching": {"tables": dict.fromkeys([*parties, label_table or parties[0]])},
    }
    return with_verdict(summary, records)["verdict"]


def around(mean, spread=0.001):
    return [mean - spread, mean, mean + spread]


def test_a_deployment_that_loses_to_a_party_is_told_first():
    aucs = {"a": [0.9] * 3, "b": [0.7] * 3, "split": around(0.92), "split_private": around(0.88)}
    assert verdict_of(aucs) == (
        "In AUC, a real deployment (split_private) reaches 0.880 and is worse than a alone (0.900), and beats b alone. "
        "Without privacy protection, split learning reaches 0.920 and beats a and b alone."
    )


def test_a_loss_within_the_noise_is_told_too():
    aucs = {"a": [0.9] * 3, "b": [0.87] * 3, "split": around(0.95), "split_private": around(0.88, 0.05)}
    assert (
        "scores below a alone (0.900), though within the noise, and shows no detectable difference from b alone."
        in verdict_of(aucs)
    )


def test_the_verdict_follows_the_corrected_p_values():
    # Against b and c, t is 5.2 with 2 degrees of freedom, so p is 0.035 before Holm's correction.
    aucs = {"a": [0.5] * 3, "b": [0.77] * 3, "c": [0.77] * 3, "split": around(0.8, 0.01)}
    assert verdict_of(aucs) == (
        "In AUC, split learning beats a alone, and shows no detectable difference from b and c alone, once corrected "
        "for 3 comparisons."
    )


def test_a_single_split_is_descriptive():
    assert verdict_of({"a": [0.8], "b": [0.6], "split": [0.7]}) == (
        "In AUC, split learning scores below a alone (0.800), and scores above b alone. One split is descriptive only."
    )


def test_a_label_holder_with_no_columns_is_told_of_doubts_and_of_clear_losses():
    aucs = {"lab": [0.8] * 3, "split": around(0.8), "split_private": around(0.52, 0.02)}
    assert verdict_of(aucs, label_table="registry") == (
        "In AUC, registry, which has the labels but no columns, goes from 0.5 (chance) to 0.520 (not clearly better) "
        "in a real deployment (split_private), and to 0.800 without privacy protection. Compared with handing the true "
        "labels to a single party, a deployment is worse than lab alone (0.800)."
    )


def test_protection_that_costs_more_than_federating_gains_is_reported(compare):
    """Noise that hides the labels entirely leaves one number per party too little to carry the signal."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 20))).add_prefix("x")
    table["outcome"] = table["x0"] + table["x1"] > 0
    result = compare(table, id=None, folds=5, epochs=15, private=True, epsilon=0.01, private_embedding=1)
    assert "is worse than hospital_1 alone" in result.verdict.partition("Without")[0]
    auc = result.table["auc"]
    gain = result.private_gains.query("party == 'hospital_1' and metric == 'auc'").iloc[0]
    assert gain["mean"] == pytest.approx(auc["split_private"] - auc["hospital_1"])
    header, first_party, *_ = result.overview().cells
    assert header[-1] == "AUC gain of deployment"
    assert first_party[-1].startswith(f"{gain['mean']:+.3f}")


def test_a_label_holder_with_no_columns_is_compared_with_chance(tables, compare):
    tables = {"registry": tables["clinic"][["patient", "outcome"]], "lab": tables["lab"]}
    result = compare(tables, folds=5, epochs=10, private=True, report=True)
    auc = result.table["auc"]["split_private"]
    assert auc > 0.75
    assert f"goes from 0.5 (chance) to {auc:.3f} in a real deployment" in result.verdict
    assert result.summary["gains_over_chance"]["split_private"]["mean"] == pytest.approx(auc - 0.5)
    assert result.overview().cells[1][:3] == ["registry", "", "0.500"]
    assert "no detectable difference" not in (result.folder / "report.md").read_text(encoding="utf-8")


def test_a_summary_that_judged_split_alone_gets_the_whole_verdict(tables, compare):
    result = compare(tables, private=True)
    earlier = {key: value for key, value in result.summary.items() if key not in ("private_gains", "gains_over_chance")}
    RunFolder(result.folder).write_json("summary.json", earlier | {"verdict": "In AUC, split learning beats all."})
    assert vertical.load(result.folder).summary == result.summary


def test_only_the_label_holder_is_said_to_train_alone():
    aucs = {"clinic": [0.6] * 3, "lab": [0.8] * 3, "split": around(0.8)}
    assert verdict_of(aucs, label_holder="clinic") == (
        "In AUC, split learning beats clinic alone. No other party has labels to train on. For reference, split "
        "learning shows no detectable difference from the columns of lab alone."
    )


def test_a_run_knows_its_label_holder_and_the_class_chosen_as_the_event():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(120), "age": rng.normal(size=120), "crp": rng.normal(size=120)})
    rows.drop(columns="crp").assign(status=["died", "survived"] * 60).to_csv("clinic.csv", index=False)
    rows.drop(columns="age").to_csv("lab.csv", index=False)
    options = {"folds": 2, "repeats": 1, "epochs": 1, "private": False, "report": False, "workers": 1}
    result = vertical.compare(["clinic.csv", "lab.csv"], id="id", label="status", positive="died", **options)
    assert "the columns of lab alone" in result.verdict
    assert result.summary["classes"] == ["survived", "died"]
    assert '"status" is "died"; --positive "survived"' in " ".join(result.overview().findings)
