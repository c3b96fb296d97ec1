"""The worth study on tables: its folds, its estimates, its verdicts, and its folder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from flkit import horizontal
from flkit.horizontal.studies.worth.folds import SiteFolds
from flkit.horizontal.studies.worth.regressions import RegressionLearner
from flkit.horizontal.studies.worth.runner import prepare_learner

QUIETLY = {"progress": False, "workers": 1, "report": False}


def write_sites(sizes, labels, width=3):
    """Write a table for each site. `labels(site, signal, rng)` gives the label's columns."""
    Path("sites").mkdir()
    for number, (site, size) in enumerate(sizes.items()):
        rng = np.random.default_rng(number)
        x = rng.normal(size=(size, width)).round(3)
        signal = 2 * x.sum(axis=1) / np.sqrt(width)
        pd.DataFrame(x).add_prefix("x").assign(**labels(site, signal, rng)).to_csv(f"sites/{site}.csv", index=False)


def outcome(site, signal, rng):
    intercept = -5 if site == "rare" else 0
    return {"y": (rng.random(len(signal)) < expit(intercept + (-signal if site == "contrary" else signal))).astype(int)}


def worth(**options):
    return horizontal.study("worth", **{"dataset": "sites", "label": "y", **QUIETLY, **options})


def folds_of(**options):
    data, learner = prepare_learner({"dataset": "sites", "label": "y", "model": "logistic", **options})
    return data, SiteFolds.of(data, learner.clients, 5, seed=0)


def test_each_site_gets_its_own_verdict():
    write_sites({"large": 1500, "small": 120, "contrary": 120, "rare": 120}, outcome, width=40)
    study = worth(model="logistic", ignore_checks=True, report=True)
    sites = study.summary["worth"]["sites"]
    verdicts = {name: site["verdict"] for name, site in sites.items()}
    assert verdicts == {
        "large": "no clear difference",
        "small": "better",
        "contrary": "worse",
        "rare": "too few events",
    }
    assert sites["contrary"]["fine_tuning_gain"]["verdict"] == "better"
    assert sites["contrary"]["left_out"]["high"] < 0.5 < sites["small"]["left_out"]["low"]
    for entry in (*sites.values(), study.summary["worth"]["overall"]):
        assert entry["gain"]["mean"] == pytest.approx(entry["federated"]["mean"] - entry["local"]["mean"])
        assert entry["pooled"] == entry["federated"]

    report = (study.folder / "report.md").read_text()
    too_few = f"Site rare has too few events ({sites['rare']['events']} in 120 rows)"
    parts = ["Site small gains by federating", "The patients", "roc.png", "calibration.png", "gains.png", "travels"]
    assert sorted(parts, key=report.index) == parts
    assert too_few in report


def test_a_sites_score_alone_is_that_of_scikit_learn_on_the_same_folds():
    write_sites({"north": 200, "south": 150}, outcome)
    data, folds = folds_of()
    here = folds.site == 1
    x = data.x[folds.rows[here]]
    y = data.y[folds.rows[here]]
    aucs = []
    for repeat in range(3):
        for fold in range(5):
            is_test = folds.fold_of_row(repeat)[here] == fold
            fit = LogisticRegression().fit(x[~is_test], y[~is_test])
            aucs.append(roc_auc_score(y[is_test], fit.decision_function(x[is_test])))
    local = worth(model="logistic").summary["worth"]["sites"]["south"]["local"]
    assert local["mean"] == pytest.approx(np.mean(aucs), abs=0.002)
    assert 0.08 < local["high"] - local["low"] < 0.2  # DeLong's interval for 150 such patients is 0.12 wide.


def test_folds_share_out_the_events_and_keep_a_patients_rows_together():
    write_sites({"north": 100, "rare": 300}, outcome)
    for path in Path("sites").iterdir():
        first = pd.read_csv(path).rename_axis("patient_id").reset_index()
        pd.concat([first, first.assign(x0=first["x0"] + 0.1)]).to_csv(path, index=False)
    data, folds = folds_of(ignore_checks=True)
    assert np.bincount(folds.patient).tolist() == [4] * 100 + [2] * 200  # Both sites have the first 100 IDs.
    fold = folds.fold_of_row(0)
    assert not np.array_equal(fold, folds.fold_of_row(1))
    events = np.bincount(fold[folds.site == 1], data.y[folds.rows[folds.site == 1]]) / 2
    assert events.max() - events.min() <= 1
    patient_of = dict(zip(folds.rows, folds.patient, strict=True))
    for site, n_patients in zip(folds.split(fold == 0), (100, 300), strict=True):
        assert sum(len({patient_of[row] for row in rows}) for rows in site.values()) == n_patients


def amount(site, signal, rng):
    return {"y": 40 + 5 * signal + 5 * rng.normal(size=len(signal))}


def count(site, signal, rng):
    return {"y": rng.poisson(np.exp(1 + signal / 2))}


def survival(site, signal, rng):
    time = rng.exponential(np.exp(-signal))
    return {"y": (time < 2).astype(int), "years": time.clip(max=2)}


@pytest.mark.parametrize(
    ("labels", "options", "metric"),
    [
        (amount, {"model": "linear"}, "r2"),
        (count, {"model": "poisson"}, "r2"),
        (survival, {"model": "cox", "time": "years"}, "c_index"),
        (amount, {"rounds": 4}, "r2"),
        (survival, {"rounds": 2, "time": "years", "report": True}, "c_index"),
    ],
)
def test_every_model_learns_amounts_and_survival(labels, options, metric):
    write_sites({"north": 150, "south": 100}, labels)
    estimates = worth(**options, folds=2, repeats=2).summary["worth"]
    assert estimates["metric"] == metric
    for model in ("local", "federated", "fine_tuned", "pooled", "left_out"):
        own = estimates["overall"][model]
        assert own["low"] < own["mean"] < own["high"]
        assert 0.65 < own["mean"] < 0.9


def linear(shape, n_classes):
    return torch.nn.Linear(shape[0], n_classes)


def test_a_users_model_resumes_to_the_same_result_under_any_workers(capsys):
    write_sites({"north": 80, "south": 60}, outcome)
    options = {"model": linear, "rounds": 2, "lr": 0.3, "folds": 2, "repeats": 2, "strategy": "fedprox"}
    whole = worth(**options, out="whole")
    shutil.copytree("whole", "cut")
    for name in ("summary.json", "outputs/repeat-1-fold-0.safetensors", "outputs/without-site-1.safetensors"):
        Path("cut", name).unlink()
    assert horizontal.load_study("cut").summary["status"] == "unfinished"
    resumed = worth(**options, out="cut", workers=2, progress=True)
    assert "Resuming after step 4." in capsys.readouterr().err
    assert resumed.summary["worth"] == whole.summary["worth"] == horizontal.load_study("whole").summary["worth"]
    assert whole.table["strategy"].tolist() == ["local", "fedprox", "fine-tuned", "centralized"]
    assert whole.table["test_accuracy"].min() > 0.6
    assert whole.open(whole.runs["run"][2]).summary["spec"]["strategy"] == "fedprox"
    assert whole.history.groupby("strategy")["round"].max().to_dict() == {"local": 6, "fedprox": 2, "centralized": 6}
    assert whole.plot().get_xlabel() == "test auc"
    with pytest.raises(horizontal.InputError, match="folds is 2 there and 3 here"):
        worth(**options | {"folds": 3}, out="whole")


def test_a_site_without_events_takes_part():
    write_sites({"north": 200, "healthy": 40}, lambda site, signal, rng: {"y": (signal > 1) & (site == "north")})
    healthy = worth(model="logistic").summary["worth"]["sites"]["healthy"]
    assert (healthy["verdict"], healthy["events"], healthy["federated"]["mean"]) == ("too few events", 0, None)


def test_a_folder_of_runs_over_seeds_goes_on_as_it_began():
    write_sites({"north": 40, "south": 40}, outcome)
    worth(rounds=1, only=["seed=0", "strategy=fedavg"], out="begun")
    study = worth(rounds=1, out="begun")
    assert study.summary["counts"]["finished"] == 9
    assert "worth" not in study.summary


def test_options_that_do_not_apply_are_refused():
    write_sites({"north": 40, "south": 40}, lambda site, signal, rng: {"y": signal > 0, "grade": np.arange(40) % 3})
    with pytest.raises(horizontal.InputError, match="trains both baselines itself"):
        worth(strategy="local")
    with pytest.raises(horizontal.InputError, match="--folds is for the worth study on tables"):
        horizontal.study("worth", dataset="digits", folds=3)
    with pytest.raises(horizontal.InputError, match="needs two classes"):
        worth(model="logistic", label="grade", drop="y", task="classification")
    with pytest.raises(horizontal.InputError, match="Give --ridge a number"):
        worth(model="logistic", ridge="auto")
    assert "3 repeats of 5 folds" in str(worth(dry_run=True))
    assert not Path("runs").exists()


def with_ids(first_in_south):
    def labels(site, signal, rng):
        return outcome(site, signal, rng) | {"patient_id": np.arange(len(signal)) + first_in_south * (site == "south")}

    return labels


def test_a_patients_visits_in_two_files_are_in_one_fold_and_do_not_train_the_left_out_model(monkeypatch):
    write_sites({"north": 60, "south": 60}, with_ids(50))
    _, folds = folds_of()
    in_north, in_south = folds.fold_of_row(0).reshape(2, 60)
    assert in_north[50:].tolist() == in_south[:10].tolist()

    trained_on = []
    outputs_elsewhere = RegressionLearner.outputs_elsewhere

    def recorded(learner, sites, rows, seed):
        trained_on.append(sorted(row for site in sites for row in (*site["train"], *site["validation"])))
        return outputs_elsewhere(learner, sites, rows, seed)

    monkeypatch.setattr(RegressionLearner, "outputs_elsewhere", recorded)
    overview = worth(model="logistic").overview()
    assert trained_on == [list(range(70, 120)), list(range(50))]
    assert "copies of a row: 10. Each is in one fold" in " ".join(overview.findings)
    assert "scores may be too high" not in " ".join(overview.findings)


@pytest.mark.parametrize("options", [{}, {"dataset": "all.csv", "client_column": "site"}])
def test_sites_that_number_their_patients_alike_are_told_why_none_is_left_out(options):
    write_sites({"north": 100, "south": 60}, with_ids(0))
    pd.concat(pd.read_csv(path).assign(site=path.stem) for path in Path("sites").iterdir()).to_csv(
        "all.csv", index=False
    )
    study = worth(model="logistic", **options)
    estimates = study.summary["worth"]
    assert "left_out" not in estimates["overall"]
    assert "100% seem to be of patients whom north has too" in estimates["left_out_note"]
    assert estimates["left_out_note"] in study.overview().answer


def test_the_report_explains_base_rates_and_missing_values_and_boxes_its_warnings():
    def labels(site, signal, rng):
        is_ill = rng.random(len(signal)) < expit(signal / 2 + (2 if site == "north" else -2))
        age = rng.normal(60, 9, len(signal)) * (365 if site == "north" else 1)
        return {
            "y": is_ill.astype(int),
            "age": age,
            "weight": np.where(np.arange(len(signal)) % 9, rng.random(200), None),
        }

    write_sites({"north": 200, "south": 200}, labels)
    study = worth(model="logistic", ignore_checks=True, report=True)
    estimates = study.summary["worth"]
    assert estimates["overall"]["left_out_gain"]["verdict"] == "worse"
    answer = " ".join(study.overview().answer)
    assert "Over all sites together, it did worse" in answer
    assert "rewards a site's own model for knowing how common the outcome is" in answer
    (travels,) = (section for section in study.sections() if section.title == "How the model travels")
    assert travels.table["site"].tolist() == ["north", "south", "all sites", "within sites"]
    page = (study.folder / "report.html").read_text()
    assert '<p class="warning">Warning: ' in page
    assert "A run of --model logistic leaves those rows out" in page
