"""Count the false alarms and the misses of the checks, on real tables.

usage: python benchmarks/checks.py FOLDER

FOLDER holds the UCI files adult.data, UCI_Credit_Card.csv, bank.csv and heart/processed.*.data. docs/checks.md has the
results.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from flkit.datasets.checks.new_rows import check_new_rows
from flkit.datasets.checks.sites import EncodedRows, Outcomes, SiteCheck, check_sites, sampled
from flkit.datasets.tables.features.encoder import Features
from flkit.shared.data_problems import problem_sentences

HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal y"
ADULT = "age work weight education years marital job relationship race sex gain loss hours country y"
# The columns whose values serve as sites.
CUTS = {
    "heart": ["hospital"],
    "adult": ["work", "education", "marital", "job", "relationship", "race", "sex", "country"],
    "credit": ["SEX", "EDUCATION", "MARRIAGE", "PAY_0"],
    "bank": ["job", "marital", "education", "contact", "month", "poutcome"],
}
# A column of each table, with the factors of some usual changes of unit.
UNITS = {
    "heart": [("chol", 1 / 38.67), ("trestbps", 1 / 7.5), ("age", 12), ("thalach", 2.2)],
    "adult": [("age", 12), ("hours", 60)],
    "credit": [("LIMIT_BAL", 1 / 30), ("BILL_AMT1", 1 / 1000)],
    "bank": [("duration", 1 / 60), ("balance", 100)],
}
TRIALS = 20

rng = np.random.default_rng(1)
counts: dict[str, Counter[str]] = {}


def read_tables(folder):
    hospitals = {
        path.suffixes[0][1:]: pd.read_csv(path, names=HEART.split(), na_values="?")
        for path in sorted(folder.glob("heart/*.data"))
    }
    heart = pd.concat(hospitals, names=["hospital"]).reset_index(level=0).reset_index(drop=True)
    adult = pd.read_csv(folder / "adult.data", names=ADULT.split(), skipinitialspace=True)
    credit = pd.read_csv(folder / "UCI_Credit_Card.csv").drop(columns="ID")
    bank = pd.read_csv(folder / "bank.csv", sep=";")
    tables = {
        "heart": heart.assign(y=heart.y > 0, chol=heart.chol.replace(0, np.nan)),
        "adult": adult.assign(y=adult.y == ">50K"),
        "credit": credit.rename(columns={credit.columns[-1]: "y"}),
        "bank": bank.assign(y=bank.y == "yes"),
    }
    return {
        name: table.astype({column: "category" if table[column].dtype == "str" else float for column in table})
        for name, table in tables.items()
    }


def check_federation(sites):
    """Check the sites as a run does, on the 60% of their rows that would train."""
    training = {str(name): site.sample(frac=0.6, random_state=0) for name, site in sites.items() if len(site) >= 10}
    features = Features.fit(pd.concat(training.values()).drop(columns="y"))
    checks = []
    for name, site in training.items():
        rows = site.iloc[sampled(np.arange(len(site)))]
        checks.append(SiteCheck(name, EncodedRows.of(rows, features), Outcomes([("y", rows.y.to_numpy())], {})))
    return check_sites(checks)


def count(case, problems, *, sound=True, culprit=None):
    """Record whether the problems stop the command, and print those that should not have."""
    stopping = [problem for problem in problems if problem.stops]
    wrong = [problem for problem in stopping if sound or (culprit and problem.source != culprit)]
    outcome = "stopped" if stopping else "warned" if problems else "passed"
    counts.setdefault(case, Counter()).update([outcome, *(["blamed wrongly"] if wrong and not sound else [])])
    for sentence in problem_sentences(wrong):
        print(f"{case}: {sentence}", file=sys.stderr)


def random_sites(table, n_sites, rows):
    chosen = table.sample(min(n_sites * rows, len(table)), random_state=rng)
    return {str(number): chosen.iloc[number::n_sites] for number in range(n_sites)}


def try_training(name, table):
    for cut in CUTS[name]:
        sites = {str(value): site.drop(columns=cut) for value, site in table.groupby(cut, observed=True)}
        count("sound: natural sites", check_federation(sites))
        largest = sorted(sites, key=lambda site: -len(sites[site]))[:4]
        for number, first in enumerate(largest):
            for second in largest[:number]:
                count("sound: two natural sites", check_federation({site: sites[site] for site in (first, second)}))
        # Of two sites that disagree, no check can tell which is right.
        for culprit in largest if len(largest) > 2 else ():
            others = {site: sites[site] for site in largest}
            flipped = sites[culprit].assign(y=1 - sites[culprit].y)
            count("label reversed", check_federation(others | {culprit: flipped}), sound=False, culprit=culprit)
            for column, factor in UNITS[name]:
                converted = sites[culprit].assign(**{column: sites[culprit][column] * factor})
                if converted[column].notna().any():
                    problems = check_federation(others | {culprit: converted})
                    count("other unit", problems, sound=False, culprit=culprit)
    for rows in (15, 50, 200):
        for _ in range(TRIALS):
            sites = random_sites(table.drop(columns="hospital", errors="ignore"), 5, rows)
            count(f"sound: five random sites of {rows} rows", check_federation(sites))


def try_prediction(name, table):
    shuffled = table.drop(columns="y").sample(frac=1, random_state=0)
    features = Features.fit(shuffled.iloc[::2])
    new = shuffled.iloc[1::2]
    for rows in (1, 5, 30):
        for _ in range(5 * TRIALS):
            count(f"sound: predict {rows} rows", check_new_rows(features, new.sample(rows, random_state=rng), name))
        for column, factor in UNITS[name] * TRIALS:
            chosen = new.dropna(subset=column).sample(rows, random_state=rng)
            problems = check_new_rows(features, chosen.assign(**{column: chosen[column] * factor}), name)
            count(f"other unit: predict {rows} rows", problems, sound=False)
    for cut in CUTS[name]:
        # A run notes the columns that a site lacks, and only the hospitals lack any.
        by_site = shuffled.isna().groupby(shuffled[cut], observed=True).mean().max()
        for value, group in new.groupby(cut, observed=True):
            problems = check_new_rows(features, group, f"{name} {cut}={value}", by_site.index[by_site > 0.95])
            count("sound: predict a subgroup", problems)


for name, table in read_tables(Path(sys.argv[1])).items():
    try_training(name, table)
    try_prediction(name, table)
print(pd.DataFrame(counts).T.fillna(0).astype(int).sort_index().to_string())
