"""Compare the default model for tables, federated, with regression on the pooled rows.

usage: python benchmarks/tables/default_model.py TABLES --label COLUMN [--splits 20] [--drop COLUMN] [--model mlp]

TABLES is a folder with one table per site, or one table, whose rows are then dealt at random to four sites. Each split
shuffles the rows anew. Both models get the same encoded inputs and the same training rows, and are scored on the same
test rows. The pooled models are scikit-learn's LogisticRegression, with its default penalty, and LinearRegression.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from flkit import horizontal
from flkit.datasets.loading import load_chosen
from flkit.datasets.spec import DataSpec


def read_sites(source, rng):
    """Return each site's rows, in a new order."""
    if source.is_dir():
        return [pd.read_csv(path).sample(frac=1, random_state=rng) for path in sorted(source.glob("*.csv"))]
    table = pd.read_csv(source).sample(frac=1, random_state=rng)
    return [table.iloc[site::4] for site in range(4)]


def score(labels, outputs, is_regression):
    """Return the R² or the AUC, and the slope of a regression of the label on the model's output."""
    if is_regression:
        return r2_score(labels, outputs), np.polyfit(outputs, labels, 1)[0]
    return roc_auc_score(labels, outputs), LogisticRegression(alpha=1e-9).fit(outputs[:, None], labels).coef_.item()


def compare(arguments, split, folder):
    """Return the scores of the federated and of the pooled model on one split."""
    (folder / "sites").mkdir()
    for site, rows in enumerate(read_sites(arguments.tables, np.random.default_rng(split))):
        rows.to_csv(folder / "sites" / f"{site}.csv", index=False)
    reading = {"dataset": str(folder / "sites"), "label": arguments.label, "drop": arguments.drop}
    quietly = {"report": False, "progress": False, "workers": 1}
    run = horizontal.run(**reading, **quietly, model=arguments.model, seed=split, out=folder / "run")

    data = load_chosen(DataSpec.build(reading))
    train = data.rows["train"]
    test = data.rows["test"]
    inputs = data.x.astype(np.float64)
    with torch.no_grad():
        outputs = run.model(torch.from_numpy(data.x[test])).double()
    is_regression = data.task.kind == "regression"
    if is_regression:
        federated = data.task.predict(outputs)
        # The tolerance keeps the rounding errors of one-hot inputs, which are collinear, out of the fit.
        pooled = LinearRegression(tol=1e-5).fit(inputs[train], data.labels[train]).predict(inputs[test])
    else:
        federated = outputs.diff()[:, 0].numpy()
        pooled = LogisticRegression(max_iter=1000).fit(inputs[train], data.y[train]).decision_function(inputs[test])
    return [score(data.labels[test], own, is_regression) for own in (federated, pooled)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--drop", action="append", default=[])
    parser.add_argument("--model")
    arguments = parser.parse_args()

    results = []
    for split in range(arguments.splits):
        with tempfile.TemporaryDirectory() as folder:
            results.append(compare(arguments, split, Path(folder)))
    scores, slopes = np.transpose(results)
    differences = scores[0] - scores[1]
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    print(
        f"{arguments.tables.name}, {arguments.splits} splits: federated {scores[0].mean():.4f}, "
        f"pooled {scores[1].mean():.4f}, difference {differences.mean():+.4f} ± {error:.4f}; "
        f"calibration slopes {slopes[0].mean():.2f} and {slopes[1].mean():.2f}"
    )


if __name__ == "__main__":
    main()
