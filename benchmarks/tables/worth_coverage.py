"""Measure how often the 95% intervals of `study worth` cover the truth, in simulated federations.

usage: python benchmarks/tables/worth_coverage.py FOLDER [--model logistic] [--federations 200] [--seconds 150]

Results are kept in FOLDER, so the same command goes on where it stopped, and with enough federations only reports.

Three sites differ in size, case mix, base rate and slopes. The truth is one fixed number for each estimate: the AUC on
new patients that the model has on average, when it is trained on a fresh sample of as many rows as a fold trains on.
The models behind it are trained by the study's own learner, and scored here against the known risks.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from flkit import horizontal
from flkit.horizontal.studies.worth.runner import prepare_learner

# Each site's rows, the shift of its columns, its intercept, and how far its slopes lie from the common ones.
SITES = {"large": (600, 0.0, -2.0, 0.0), "middle": (250, 0.3, -1.5, 0.2), "small": (120, -0.3, -1.2, -0.3)}
SLOPES = np.array([0.9, -0.6, 0.4, 0.3, 0, 0, 0, 0])
MODELS = ("local", "federated", "pooled")
# The truth's population has this many times a site's rows, to test on and to draw training rows from.
TESTED = 15
DRAWN_FROM = 60


def write_sites(folder, rng, times=1):
    """Write a table for each site, and return the true risk of every row."""
    risks = []
    for name, (rows, shift, intercept, tilt) in SITES.items():
        x = rng.normal(shift, 1, (times * rows, len(SLOPES))).round(4)
        risk = expit(intercept + x @ (SLOPES + tilt * np.roll(SLOPES, 2)))
        table = pd.DataFrame(x).add_prefix("x").assign(outcome=(rng.random(len(x)) < risk).astype(int))
        table.to_csv(folder / f"{name}.csv", index=False)
        risks.append(risk)
    return np.concatenate(risks)


def true_auc(risks, scores):
    """Return the AUC in which each row counts as a case by its risk, and as a control by the rest."""
    labels = np.repeat([1, 0], len(risks))
    return roc_auc_score(labels, np.tile(scores, 2), sample_weight=np.append(risks, 1 - risks))


def truth_draws(arguments, numbers):
    """Yield the true scores of the models that one fresh training sample gives, for each of `numbers`."""
    with tempfile.TemporaryDirectory() as folder:
        risks = write_sites(Path(folder), np.random.default_rng(0), TESTED + DRAWN_FROM)
        _, learner = prepare_learner({"dataset": folder, "label": "outcome", "model": arguments.model})
    sizes = np.array([rows for rows, *_ in SITES.values()])
    populations = np.split(np.arange(len(risks)), np.cumsum(sizes)[:-1] * (TESTED + DRAWN_FROM))
    for number in numbers:
        rng = np.random.default_rng([1, number])
        sites = []
        for size, population in zip(sizes, populations, strict=True):
            drawn = rng.choice(population[TESTED * size :], size - size // arguments.folds, replace=False)
            validation, train = np.split(drawn, [len(drawn) // 7])
            sites.append({"train": train, "validation": validation, "test": population[: TESTED * size]})
        outputs = learner.test_outputs(sites, number)
        tested_risks = risks[np.concatenate([site["test"] for site in sites])]
        site_of_row = np.repeat(list(SITES), TESTED * sizes)
        scores = {}
        for name in (*SITES, "overall"):
            rows = (site_of_row == name) | (name == "overall")
            own = {model: true_auc(tested_risks[rows], np.diff(outputs[model][rows])[:, 0]) for model in MODELS}
            scores[name] = own | {"gain": own["federated"] - own["local"]}
        yield number, scores


def studies(arguments, numbers):
    """Yield the estimates of the study on one simulated federation, for each of `numbers`."""
    design = {"model": arguments.model, "folds": arguments.folds, "repeats": arguments.repeats}
    quietly = {"report": False, "progress": False, "workers": 1}
    for number in numbers:
        with tempfile.TemporaryDirectory() as sites, tempfile.TemporaryDirectory() as out:
            write_sites(Path(sites), np.random.default_rng([2, number]))
            # A federation that a check would stop by chance must count too.
            reading = {"dataset": sites, "label": "outcome", "ignore_checks": True}
            worth = horizontal.study("worth", **reading, **design, **quietly, seed=number, out=out).summary["worth"]
        yield number, worth["sites"] | {"overall": worth["overall"]}


def collect(folder, count, compute, deadline):
    """Return `count` results from a folder, after computing those that it lacks. Return None if time runs out."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [number for number in range(count) if not (folder / f"{number}.json").exists()]
    for number, result in compute(missing) if missing else ():
        draft = folder / "draft"
        draft.write_text(json.dumps(result))
        draft.replace(folder / f"{number}.json")
        if time.monotonic() > deadline and number != missing[-1]:
            print(f"{folder.name}: {number + 1} of {count}. Run this again to go on.")
            return None
    return [json.loads((folder / f"{number}.json").read_text()) for number in range(count)]


def coverage_table(draws, estimates):
    lines = []
    for name, scores in draws[0].items():
        for key in scores:
            truth = np.mean([draw[name][key] for draw in draws])
            own = pd.DataFrame([estimate[name][key] for estimate in estimates])
            covered = ((own["low"] <= truth) & (truth <= own["high"])).mean()
            lines.append((name, key, truth, own["mean"].mean(), (own["high"] - own["low"]).mean(), covered))
    return pd.DataFrame(lines, columns=["site", "estimate", "truth", "mean", "width", "coverage"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="logistic")
    parser.add_argument("--federations", type=int, default=200)
    parser.add_argument("--draws", type=int, default=300, help="training samples that the truth is a mean of")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after about this long")
    arguments = parser.parse_args()

    folder = arguments.folder / f"{arguments.model}-{arguments.folds}-folds-{arguments.repeats}-repeats"
    deadline = time.monotonic() + arguments.seconds
    draws = collect(folder / "truth", arguments.draws, lambda numbers: truth_draws(arguments, numbers), deadline)
    if draws is None:
        return
    estimates = collect(folder / "studies", arguments.federations, lambda some: studies(arguments, some), deadline)
    if estimates is not None:
        print(coverage_table(draws, estimates).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
