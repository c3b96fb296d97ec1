"""A run of an exact model gives what statsmodels and lifelines give on the pooled rows."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from sklearn.metrics import brier_score_loss

from flkit import horizontal
from flkit.datasets import DataSpec
from flkit.datasets.sites.tables import read_tables
from flkit.horizontal import InputError
from flkit.horizontal.exact.site import RegressionSite

KEYS = ["estimate", "se", "low", "high", "p"]
# statsmodels loses digits on a column with so large a mean, so it gets that column centred.
TERMS = "age + crp + I(weight - 70000.123) + stage"
FITS = {"logistic": (smf.logit, "ill"), "linear": (smf.ols, "pressure"), "poisson": (smf.poisson, "visits")}


def pooled_fit(model, frame, terms=TERMS):
    build, label = FITS[model]
    return build(f"{label} ~ {terms}", frame).fit(**({} if model == "linear" else {"disp": False, "tol": 1e-12}))


def flkit_name(term):
    term = re.sub(r"^(?:C\()?(\w+).*\[T\.(.*)\]$", r"\1=\2", term)
    return {"Intercept": "intercept", "I(weight - 70000.123)": "weight"}.get(term, term)


def assert_same(run, fit, without=()):
    expected = pd.concat([fit.params, fit.bse, fit.conf_int(), fit.pvalues], axis=1).rename(flkit_name)
    assert set(run.coefficients.index) == set(expected.index)
    expected = expected.drop(list(without))
    np.testing.assert_allclose(run.coefficients.loc[expected.index, KEYS], expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("model", FITS)
def test_coefficients_and_predictions_are_those_of_the_pooled_rows(cohort, model):
    run = cohort.run(model)
    fit = pooled_fit(model, cohort.frame)
    assert_same(run, fit, without=["intercept"])
    assert run.summary["rounds_run"] <= 8
    predicted = horizontal.predict(run.folder, cohort.frame)["probability_1" if model == "logistic" else "prediction"]
    np.testing.assert_allclose(predicted, fit.predict(cohort.frame), rtol=1e-7)


def test_cox_is_lifelines_fit_stratified_by_site(cohort):
    run = cohort.run("cox")
    formula = "age + crp + stage + I(weight - 70000.123)"
    fit = CoxPHFitter().fit(
        cohort.frame,
        "days",
        "died",
        strata="site",
        formula=formula,
        fit_options={"r_precision": 1e-14, "precision": 1e-12},
    )
    expected = fit.summary.rename(flkit_name)[["coef", "se(coef)", "p", "exp(coef) lower 95%"]]
    np.testing.assert_allclose(
        run.coefficients.loc[expected.index, ["estimate", "se", "p", "ratio_low"]], expected, 1e-4
    )
    risks = run.predict(cohort.frame)["prediction"]
    assert np.ptp(risks - fit.predict_log_partial_hazard(cohort.frame)) < 1e-5
    assert 0.6 < run.summary["test"]["c_index"] < 0.9


def test_one_table_is_one_stratum_unless_a_partition_is_asked_for(cohort):
    cohort.frame.drop(columns="site").to_csv("all.csv", index=False)
    assert len(cohort.run("cox", dataset="all.csv").summary["clients"]) == 1
    skewed = cohort.run("logistic", dataset="all.csv", clients=7, alpha=0.3)
    assert len(skewed.summary["clients"]) == 7
    assert_same(skewed, pooled_fit("logistic", cohort.frame), without=["intercept"])


def test_site_intercepts_and_a_chosen_reference(cohort):
    del cohort.frame["weight"]
    run = cohort.run("logistic", site_intercepts=True, reference=["Stage=iia", "site=c"])
    fit = pooled_fit("logistic", cohort.frame, "age + crp + C(stage, Treatment('IIA')) + C(site, Treatment('c'))")
    assert_same(run, fit)
    at_b = cohort.frame[cohort.frame["site"] == "b"]
    np.testing.assert_allclose(run.predict(at_b, client="b")["probability_1"], fit.predict(at_b), rtol=1e-7)
    log_odds = run.client_model("b")(run.inputs(at_b)).detach().numpy()[:, 0]
    np.testing.assert_allclose(log_odds, fit.fittedvalues[at_b.index], atol=1e-7)
    assert "--client" in run.predict(at_b).attrs["notes"][0]


def test_test_scores_come_from_a_fit_without_the_test_rows(cohort):
    run = cohort.run("logistic")
    data, frame = read_tables(DataSpec.build({"dataset": "sites", "label": "ill", "drop": cohort.labels[1:]}))
    frame = frame.assign(ill=data.y)
    for split, seen in {"validation": ["train"], "test": ["train", "validation"]}.items():
        fit = pooled_fit("logistic", frame.iloc[np.concatenate([data.rows[name] for name in seen])])
        held_out = frame.iloc[data.rows[split]]
        assert run.summary[split]["brier"] == pytest.approx(brier_score_loss(held_out["ill"], fit.predict(held_out)))


def test_missing_values_leave_their_rows_out_or_get_a_term(cohort):
    frame = cohort.frame
    del frame["weight"]
    frame.loc[:59, "age"] = np.nan
    frame.loc[50:79, "stage"] = np.nan
    complete = cohort.run("linear")
    assert_same(complete, pooled_fit("linear", frame, "age + crp + stage"))
    assert "leaves out the 80 incomplete rows" in " ".join(repr(complete).split())
    assert any('18% of the rows out of the fit. Column "age"' in text for text in complete.summary["warnings"])

    marked = cohort.run("linear", missing="indicator")
    filled = frame.assign(no_age=frame["age"].isna()).fillna({"age": 0, "stage": "none"})
    fit = pooled_fit("linear", filled, "age + no_age + crp + stage")
    found = marked.coefficients.loc[["age", "stage=(missing)"], "estimate"]
    np.testing.assert_allclose(found, fit.params[["age", "stage[T.none]"]])
    assert marked.summary["regression"]["rows"] == len(frame)


@pytest.mark.parametrize("tick", ["x", 7])
def test_the_empty_cells_of_a_tick_box_cost_no_rows(cohort, tick):
    cohort.frame["smokes"] = np.where(np.arange(len(cohort.frame)) % 3, None, tick)
    run = cohort.run("linear")
    fit = pooled_fit("linear", cohort.frame.assign(blank=cohort.frame["smokes"].isna()), f"{TERMS} + blank")
    assert run.summary["coefficients"]["smokes=(missing)"]["estimate"] == pytest.approx(fit.params["blank[T.True]"])


@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        ("linear", lambda frame: frame["age"] * 12, 'Collinear columns: "extra" follows exactly from "age"'),
        ("cox", lambda frame: 1.5 + (frame["site"] == "b"), '"extra" is constant within each site'),
        ("logistic", lambda frame: np.where(frame["ill"] & (frame.index % 3 == 0), "yes", "no"), 'by "extra=yes"'),
    ],
)
def test_a_model_without_a_fit_names_the_column_and_ridge_cures_it(cohort, model, column, message):
    cohort.frame["extra"] = column(cohort.frame)
    with pytest.raises(InputError, match=message):
        cohort.run(model, out="run", ignore_checks=True)
    run = cohort.run(model, out="run", ridge="auto", ignore_checks=True)
    assert run.summary["regression"]["ridge"] > 0
    assert np.isfinite(run.coefficients[KEYS]).all(axis=None)


def test_one_misspelt_category_is_explained(cohort):
    cohort.frame.loc[0, "stage"] = "IIAa"
    with pytest.raises(InputError, match=r'"stage=\(other\)".*misspelt'):
        cohort.run("logistic")


def test_rows_that_are_separated_only_without_the_test_rows_still_give_the_fit(cohort):
    frame = cohort.frame.drop(columns="site")
    frame["rare"] = ((frame.index % 15 == 0) & (frame["ill"] == 1)).astype(int)
    frame.loc[400 + frame["ill"][400:].argmin(), "rare"] = 1
    frame[:400].to_csv("train.csv", index=False)
    frame[400:].to_csv("test.csv", index=False)
    run = cohort.run("logistic", dataset=["train.csv", "test.csv"])
    assert_same(run, pooled_fit("logistic", frame, f"{TERMS} + rare"), without=["intercept"])
    assert any("weak ridge penalty" in text for text in run.summary["warnings"])


def test_overdispersed_counts_and_near_copies_draw_warnings(cohort):
    cohort.frame["visits"] *= 4
    cohort.frame["months"] = (cohort.frame["age"] * 12 + np.arange(len(cohort.frame)) % 12).round()
    warnings = " ".join(cohort.run("poisson").summary["warnings"])
    assert "quasi-Poisson" in warnings
    assert 'Nearly collinear: "age", "months"' in warnings


def test_an_interrupted_run_resumes_without_asking_for_a_sum_again(cohort, monkeypatch):
    whole = cohort.run("cox", out="whole")
    answer = RegressionSite.answer
    asked = []

    def interrupted_once(site, request):
        asked.append(request.round)
        if asked.count(3) == 2 and request.round == 3:
            raise KeyboardInterrupt
        return answer(site, request)

    monkeypatch.setattr(RegressionSite, "answer", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        cohort.run("cox", out="resumed", workers=1)
    resumed = cohort.run("cox", out="resumed")
    assert asked.count(1) == asked.count(2) == len(cohort.sites)
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    asked.clear()
    assert cohort.run("cox", out="resumed").summary == resumed.summary
    assert not asked
    with pytest.raises(InputError, match="holds another run: ridge"):
        cohort.run("cox", out="resumed", ridge=0.1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("logistic", {"lr": 0.1}, "no use for --lr"),
        ("logistic", {"dropout": 0.1}, "no use for --dropout"),
        ("logistic", {"strategy": "fedprox"}, "no use for --strategy"),
        ("logistic", {"task": "regression"}, "is for classification"),
        ("logistic", {"ridge": -1}, "--ridge takes"),
        ("logistic", {"label": "stage", "drop": []}, "needs two classes"),
        ("logistic", {"reference": "stage=IV"}, 'no common category "IV"'),
        ("logistic", {"reference": "age=60"}, "holds numbers"),
        ("logistic", {"rounds": 2}, "Raise --rounds"),
        ("logistic", {"dataset": "digits", "label": None, "drop": None}, "is for tables"),
        ("cox", {"time": None}, "needs --time"),
        ("cox", {"site_intercepts": True}, "own baseline"),
    ],
)
def test_options_that_do_not_fit_are_refused(cohort, model, options, message):
    with pytest.raises(InputError, match=message):
        cohort.run(model, **options)


def test_a_network_refuses_the_options_of_exact_models():
    with pytest.raises(InputError, match="--ridge is for"):
        horizontal.run(dataset="digits", ridge=1)


def test_the_command_reports_without_importing_torch(cohort):
    cohort.frame = cohort.frame.drop(columns=list(cohort.labels[1:])).rename(columns={"crp": "<b>$crp$"})
    cohort.write()
    code = (
        "import sys; from flkit.cli.app import app; "
        "app('horizontal run sites --label ill --model logistic --out run'.split(), standalone_mode=False); "
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    ratio = horizontal.load("run").summary["coefficients"]["stage=III"]["ratio"]
    assert re.search(rf"stage=III +{ratio:.2f} ", printed)
    page = Path("run/report.html").read_text()
    assert 'alt="forest"' in page
    assert "<b>" not in page


@pytest.mark.parametrize("words", [("survived", "died"), ("stable", "Relapse"), ("remission", "progression")])
def test_the_harm_is_the_event_unless_another_is_chosen(cohort, words):
    coded = cohort.run("logistic")
    cohort.frame["ill"] = np.array(words)[cohort.frame["ill"]]
    run = cohort.run("logistic")
    assert run.summary["regression"]["events"] == coded.summary["regression"]["events"]
    assert f'"ill" is "{words[1]}"; --positive "{words[0]}"' in run.overview().findings[0]
    other = cohort.run("logistic", positive=words[0].upper())
    np.testing.assert_allclose(run.coefficients["estimate"], coded.coefficients["estimate"], rtol=1e-4)
    np.testing.assert_allclose(other.coefficients["estimate"], -coded.coefficients["estimate"], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "message"), [("logistic", 'Give it "0" or "1"'), ("linear", "two classes"), ("cox", "two classes")]
)
def test_a_positive_class_that_the_label_lacks_is_refused(cohort, model, message):
    with pytest.raises(InputError, match=message):
        cohort.run(model, positive="yes")


def test_most_of_a_sites_rows_are_dropped_only_on_request(cohort):
    at_c = cohort.frame.index[cohort.frame["site"] == "c"]
    cohort.frame.loc[at_c[2:], "age"] = np.nan
    cohort.frame.loc[:3, "crp"] = np.nan
    with pytest.raises(InputError, match=rf'only \d of {len(at_c)} at c\..* are "age" \(98%\)\..*--missing drop'):
        cohort.run("linear", out="run")
    run = cohort.run("linear", out="run", missing="drop")
    complete = cohort.frame.dropna()["site"].value_counts()
    assert f"{complete['c']} at c, {complete['b']} at b, {complete['a']} at a" in " ".join(run.overview().findings)


def test_most_of_a_table_without_sites_is_not_dropped_either(cohort):
    cohort.frame.loc[:299, "age"] = np.nan
    cohort.frame.to_csv("all.csv", index=False)
    with pytest.raises(InputError, match=r'keep 150 of 450 rows\. .*"age" \(67%\)'):
        cohort.run("linear", dataset="all.csv")


def test_poisson_warns_of_a_label_that_is_no_count(cohort):
    assert "not a count" not in " ".join(cohort.run("poisson").summary["warnings"])
    cohort.frame["visits"] += 0.25 * (cohort.frame.index < 30)
    assert "not a count: in 30 of the 450 rows" in " ".join(cohort.run("poisson").summary["warnings"])
