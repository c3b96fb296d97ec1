"""The peer of benchmarks/tables/regression.py: statsmodels on the pooled file. It writes its coefficients as JSON."""

import sys

import pandas as pd
import statsmodels.api as sm

model, file, output = sys.argv[1:]
table = pd.read_csv(file)
label = table.pop("label")
if model == "cox":
    time = table.pop("time")
    site = table.pop("site")
inputs = pd.get_dummies(table, prefix_sep="=", drop_first=True, dtype=float)
if model == "cox":
    fit = sm.PHReg(time, inputs, status=label, strata=site, ties="efron").fit()
else:
    inputs.insert(0, "intercept", 1.0)
    fit = (
        sm.OLS(label, inputs).fit()
        if model == "linear"
        else {"logistic": sm.Logit, "poisson": sm.Poisson}[model](label, inputs).fit(disp=False)
    )
pd.DataFrame({"estimate": fit.params, "se": fit.bse}, inputs.columns).to_json(
    output, orient="index", double_precision=15
)
