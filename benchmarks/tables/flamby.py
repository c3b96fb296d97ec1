"""Score flkit on FLamby's splits of two clinical tables, from the pooled test predictions as FLamby does.

    python benchmarks/tables/flamby.py HEART TCGA

HEART holds the four processed.*.data files of the UCI heart disease data. TCGA holds brca.csv and
train_test_split.csv from FLamby's fed_tcga_brca. flkit gets only the training rows, as one file per site.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index
from sklearn.model_selection import train_test_split

from flkit import horizontal

HEART_COLUMNS = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]


def heart_rows(folder: Path) -> pd.DataFrame:
    """Return the 740 complete rows, with each one's site and whether FLamby tests on it."""
    parts = []
    for file in sorted(folder.glob("processed.*.data")):
        names = [*HEART_COLUMNS, "slope", "ca", "thal", "disease"]
        rows = pd.read_csv(file, names=names, na_values="?").drop(columns=["slope", "ca", "thal"]).dropna()
        rows["disease"] = (rows["disease"] > 0).astype(int)
        strata = rows["disease"] if np.bincount(rows["disease"]).min() > 2 else None
        _, test = train_test_split(rows.index, train_size=0.66, test_size=1 - 0.66, random_state=43, stratify=strata)
        parts.append(rows.assign(site=file.name.split(".")[1], is_test=rows.index.isin(test)))
    return pd.concat(parts, ignore_index=True)


def tcga_rows(folder: Path) -> pd.DataFrame:
    """Return the patients, with each one's region and whether FLamby tests on them."""
    rows = pd.read_csv(folder / "brca.csv").merge(pd.read_csv(folder / "train_test_split.csv"), on="pid")
    rows = rows.assign(site="region" + rows["fold2"].str[-1], is_test=rows["fold"] == "test")
    return rows.drop(columns=["pid", "fold", "fold2"])


def test_predictions(rows: pd.DataFrame, **options: Any) -> pd.Series:
    """Train on the training rows, and predict the test rows."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sites").mkdir()
        for site, own in rows[~rows["is_test"]].groupby("site"):
            own.drop(columns=["site", "is_test"]).to_csv(folder / f"sites/{site}.csv", index=False)
        run = horizontal.run(dataset=folder / "sites", out=folder / "run", report=False, progress=False, **options)
        return run.predict(rows[rows["is_test"]], ignore_checks=options.get("ignore_checks", False))["prediction"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("heart", type=Path)
    parser.add_argument("tcga", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=["exact", "default"])
    options = parser.parse_args()
    heart = heart_rows(options.heart)
    tcga = tcga_rows(options.tcga)
    # FLamby takes these two columns for categories, and leaves a cholesterol of 0 as it is, which a check would stop.
    heart_options = {"label": "disease", "categorical": ["cp", "restecg"], "ignore_checks": True}
    tcga_options = {"label": "E", "time": "T"}
    models = {"exact": ({"model": "logistic"}, {"model": "cox", "ridge": "auto"}), "default": ({}, {})}
    for name, (for_heart, for_tcga) in models.items():
        for seed in range(options.seeds) if options.only in (None, name) else ():
            predicted = test_predictions(heart, seed=seed, workers=1, **heart_options, **for_heart)
            accuracy = (predicted.astype(int) == heart.loc[predicted.index, "disease"]).mean()
            risks = test_predictions(tcga, seed=seed, workers=1, **tcga_options, **for_tcga)
            c_index = concordance_index(tcga.loc[risks.index, "T"], -risks, tcga.loc[risks.index, "E"])
            print(
                f"{name}, seed {seed}: heart accuracy {accuracy:.3f} on {len(predicted)} rows, "
                f"TCGA-BRCA C-index {c_index:.3f} on {len(risks)} rows",
                flush=True,
            )


if __name__ == "__main__":
    main()
