"""Newton's method on summed statistics gives the pooled fit, and says why where there is none."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter

from flkit.horizontal.regression.array_fit import NoFitError, fit_arrays
from flkit.horizontal.regression.families import FAMILIES
from flkit.horizontal.regression.newton import Fit, NewtonSearch

ROWS = 400


def sample(model, rows=ROWS):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    predictor = x @ [0.8, -0.5, 0.0]
    labels = {
        "logistic": rng.logistic(predictor) > 1,
        "linear": rng.normal(predictor),
        "poisson": rng.poisson(5000 * np.exp(predictor)),
        "cox": np.c_[np.ceil(4 * rng.exponential(np.exp(-predictor))), rng.random(rows) < 0.7],
    }
    return x, labels[model].astype(float)


def in_sites(x, y, cuts):
    return list(zip(np.split(x, cuts), np.split(y, cuts), strict=True))


def outcome(model, x, y):
    family = FAMILIES[model]
    design = sm.add_constant(x, has_constant="add") if family.has_intercept else x
    likelihood = family.likelihood(design, y, np.arange(len(y)))
    search = NewtonSearch(family, np.zeros(design.shape[1]), np.zeros(design.shape[1]))
    while search.outcome is None:
        search.advance(likelihood.sums(search.proposal))
    return search.outcome


@pytest.mark.parametrize("cuts", [[], [1, 2, 2, 19_000]])
@pytest.mark.parametrize(
    ("model", "family"),
    [("logistic", sm.families.Binomial), ("linear", sm.families.Gaussian), ("poisson", sm.families.Poisson)],
)
def test_the_fit_is_the_pooled_one_whatever_the_partition(model, family, cuts):
    x, y = sample(model, rows=20_000)
    pooled = sm.GLM(y, sm.add_constant(x), family()).fit(tol=1e-12)
    fit = fit_arrays(model, in_sites(x, y, cuts))
    np.testing.assert_allclose([fit.intercept, *fit.slopes], pooled.params, atol=1e-9)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_cox_is_stratified_by_site_with_efrons_ties(ridge):
    x, y = sample("cox")
    y[:10, 1] = 0  # The first site has no event.
    frame = pd.DataFrame(np.c_[x, y, np.digitize(np.arange(ROWS), [10, 150])], columns=[*"abc", "T", "E", "site"])
    # lifelines standardizes with n - 1 in the denominator.
    pooled = CoxPHFitter(penalizer=ridge * (ROWS - 1) / ROWS)
    pooled.fit(frame, "T", "E", strata="site", fit_options={"precision": 1e-12, "r_precision": 1e-15})
    np.testing.assert_allclose(fit_arrays("cox", in_sites(x, y, [10, 150]), ridge).slopes, pooled.params_, atol=1e-7)


@pytest.mark.parametrize("model", FAMILIES)
def test_a_collinear_column_is_found_with_those_that_determine_it(model):
    x, y = sample(model)
    found = outcome(model, np.c_[x, x[:, 0] - 2 * x[:, 2]], y)
    first = int(model != "cox")
    assert (found.reason, found.columns, found.partners) == ("collinear", (first + 3,), (first, first + 2))


@pytest.mark.parametrize("rows", [60, 20_000])
@pytest.mark.parametrize("model", ["logistic", "poisson", "cox"])
def test_a_group_without_events_is_separation_and_a_penalty_cures_it(model, rows):
    x, y = sample(model, rows)
    x[:, 1] = np.arange(rows) < 4
    y.reshape(rows, -1)[:4, -1] = 0
    found = outcome(model, x, y)
    assert (found.reason, found.columns) == ("separated", (1 + int(model != "cox"),))
    assert -30 < fit_arrays(model, [(x, y)], ridge=1 / rows).slopes[1] < 0


def test_a_column_that_orders_all_outcomes_is_named():
    x, y = sample("cox")
    assert outcome("logistic", x, (x[:, 2] > 0.3).astype(float)).columns == (3,)
    y[:, 0] = np.exp(x[:, 2])
    assert outcome("cox", x, y).columns == (2,)


def test_a_far_outlier_is_not_taken_for_separation():
    x, y = sample("logistic")
    without = outcome("logistic", x[1:], y[1:])
    x[0, 0] = 999_999
    y[0] = 1
    found = outcome("logistic", x, y)
    assert isinstance(found, Fit)
    np.testing.assert_allclose(found.coefficients, without.coefficients, atol=1e-8)


def test_rows_of_one_class_have_no_fit():
    x, y = sample("logistic")
    with pytest.raises(NoFitError, match="no contrast"):
        fit_arrays("logistic", [(x, 0 * y)], ridge=1)
