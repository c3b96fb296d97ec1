"""What failures cost. Each effect is a difference from the run of the same seed in which nobody fails.

Participant 0 is the one that fails. In the scenario "start" it leaves after the first two rounds.
"""

import numpy as np
import pandas as pd

from ....shared.tasks.metrics import METRICS
from .settings import WINDOWS, FailureSetting, ScenarioRun, ScenarioRuns

# The labels of the two metrics in which the paper states its findings.
PAPER_METRICS = {metric: METRICS[metric].label for metric in ("macro_f1", "accuracy")}
NO_FAILURE = "no failure"
WITH_REMEDY = "start, with remedy"


def format_points(values: "pd.Series[float]", sign: str = "") -> str:
    """Format the mean ± standard deviation over the seeds, in percentage points. `sign="+"` always shows a sign."""
    points = 100 * values.dropna()
    if points.empty:
        return ""
    mean = f"{points.mean():{sign}.1f}"
    return f"{mean}±{points.std():.1f}" if len(points) > 1 else mean


def validation_drop(setting: FailureSetting, failure: ScenarioRuns, key: str = "macro_f1_all") -> "pd.Series[float]":
    """Return, by seed, how far a failure lowers a validation score."""
    return (setting.scenario().reported(key) - failure.reported(key)).dropna()


def optimism(setting: FailureSetting, metric: str = "macro_f1") -> "pd.Series[float]":
    """Return by how much the remaining participants' score exceeds the score of all."""
    start = setting.scenario("start")
    return (start.reported(f"{metric}_present") - start.reported(f"{metric}_all")).dropna()


def own_rows_drop(setting: FailureSetting, size: int, metric: str = "accuracy") -> "pd.Series[float]":
    """Return what participant 0 loses on its own rows by leaving a federation of this size."""
    key = f"validation_{metric}"
    staying = setting.scenario(size=size).client(0, key)
    leaving = setting.scenario("start", size=size).client(0, key)
    return (staying - leaving).dropna()


def server_test_drop(setting: FailureSetting, size: int) -> "pd.Series[float]":
    """Return the macro F1 lost on the test rows, which are the same for every size, when participant 0 leaves."""
    staying = setting.scenario(size=size).test("macro_f1")
    leaving = setting.scenario("start", size=size).test("macro_f1")
    return (staying - leaving).dropna()


def coverage(run: ScenarioRun) -> float:
    """Return the share of participant 0's rows for which the others have a row of the same class."""
    return float(np.minimum(run.counts[0], run.counts[1:].sum(axis=0)).sum() / run.counts[0].sum())


def remedy_gain(setting: FailureSetting, key: str = "macro_f1_all") -> "tuple[pd.Series[float], pd.Series[float]]":
    """Return what the remedy gained and what was lost without it, for the seeds that have both."""
    lost = validation_drop(setting, setting.scenario("start"), key)
    gained = (lost - validation_drop(setting, setting.scenario("start", remedy=True), key)).dropna()
    return gained, lost[gained.index]


def scenarios(setting: FailureSetting) -> dict[str, ScenarioRuns]:
    """Return the scenarios of participant 0 that have finished runs, by name."""
    by_name = {NO_FAILURE: setting.scenario()}
    by_name |= {window: setting.scenario(window) for window in WINDOWS}
    by_name[WITH_REMEDY] = setting.scenario("start", remedy=True)
    return {name: runs for name, runs in by_name.items() if runs}


def departures_by_size(setting: FailureSetting) -> dict[int, ScenarioRuns]:
    """Return the runs in which participant 0 leaves, by the federation's size.

    Only seeds that every size has, with and without the failure, are kept.
    """
    seeds_by_size = {size: set(server_test_drop(setting, size).index) for size in setting.sizes}
    seeds_by_size = {size: seeds for size, seeds in seeds_by_size.items() if seeds}
    common = set.intersection(*seeds_by_size.values()) if seeds_by_size else set()
    if not common:
        return {}
    return {size: setting.scenario("start", size=size).with_seeds(common) for size in seeds_by_size}


def scenario_table(setting: FailureSetting) -> pd.DataFrame:
    """Return a table of the scores in each scenario."""
    return pd.DataFrame(
        {
            "scenario": name,
            "seeds": len(runs.by_seed),
            "macro F1": format_points(runs.reported()),
            "change": "" if name == NO_FAILURE else format_points(-validation_drop(setting, runs), "+"),
            "accuracy": format_points(runs.reported("accuracy_all")),
            "test macro F1": format_points(runs.test("macro_f1")),
            "test accuracy": format_points(runs.test("accuracy")),
        }
        for name, runs in scenarios(setting).items()
    )


def evaluation_table(setting: FailureSetting) -> pd.DataFrame:
    """Return a table of how each metric looks to all, to the remaining participants, and in flkit's estimate."""
    start = setting.scenario("start")
    rows = []
    for metric, label in PAPER_METRICS.items():
        present = start.reported(f"{metric}_present")
        present_without_failure = setting.scenario().client(0, f"others_{metric}")
        rows.append(
            {
                "score": label,
                "all": format_points(start.reported(f"{metric}_all")),
                "those present": format_points(present),
                "estimate": format_points(start.reported(f"validation_{metric}")),
                "loss to all": format_points(validation_drop(setting, start, f"{metric}_all")),
                "loss that those present see": format_points(present_without_failure - present),
            }
        )
    return pd.DataFrame(rows)


def error_table(setting: FailureSetting) -> pd.DataFrame:
    """Return each view's mean absolute error against the score of all, over the rounds without participant 0."""
    runs = [run for window in WINDOWS for run in setting.scenario(window).by_seed.values()]
    records = pd.DataFrame(
        record
        for run in runs
        for record in run.summary["history"]
        if record["missing"] and "accuracy_present" in record
    )
    if records.empty:
        return pd.DataFrame()
    return pd.DataFrame(
        {
            "score": label,
            "rounds": len(records),
            "those present": 100 * (records[f"{metric}_present"] - records[f"{metric}_all"]).abs().mean(),
            "estimate": 100 * (records[f"validation_{metric}"] - records[f"{metric}_all"]).abs().mean(),
        }
        for metric, label in PAPER_METRICS.items()
    )


def size_table(setting: FailureSetting) -> pd.DataFrame:
    """Return a table of what the departure of participant 0 costs in federations of each size."""
    rows = []
    for size, runs in departures_by_size(setting).items():
        seeds = list(runs.by_seed)
        rows.append(
            {
                "participants": size,
                "seeds": len(seeds),
                "cover": format_points(runs.map(coverage)),
                "accuracy at 0": format_points(runs.client(0, "validation_accuracy")),
                "at the others": format_points(runs.reported("accuracy_present")),
                "0's loss of accuracy": format_points(own_rows_drop(setting, size).reindex(seeds)),
                "0's loss of macro F1": format_points(own_rows_drop(setting, size, "macro_f1").reindex(seeds)),
                "loss of test macro F1": format_points(server_test_drop(setting, size).reindex(seeds)),
            }
        )
    return pd.DataFrame(rows)
