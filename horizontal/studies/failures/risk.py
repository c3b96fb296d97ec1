"""The risk table: what each participant brings, and what is lost if it leaves."""

import numpy as np
import pandas as pd

from ....shared.storage.run_folder import Json
from .effects import validation_drop
from .settings import FailureSetting, ScenarioRun, ScenarioRuns

ROUNDS_BEFORE_LEAVING = 2
MAIN_HOLDER_SHARE = 0.8  # Of a class's training rows.


def early_shapley_value(runs: ScenarioRuns, client: int) -> "pd.Series[float]":
    """Return, by seed, the sum of a participant's Shapley values in the rounds before it would leave."""
    return runs.map(lambda run: sum(record["shapley"][client] for record in _early_records(run)))


def shapley_table(setting: FailureSetting) -> pd.DataFrame:
    """Return the early Shapley values, with one row per seed and round and one column per participant."""
    rows = []
    for seed, run in setting.shapley_runs().by_seed.items():
        for record in _early_records(run):
            values = {str(client): value for client, value in enumerate(record["shapley"])}
            rows.append({"seed": seed, "round": record["round"], **values, "gain": record["shapley_gain"]})
    return pd.DataFrame(rows)


def departures(setting: FailureSetting) -> dict[int, ScenarioRuns]:
    """Return the runs in which each participant leaves, by its number.

    Only seeds that all of these scenarios have are kept, and of those only the ones with the first one's partition:
    in another partition, the same number means another participant.
    """
    scenarios = {client: setting.scenario("start", client) for client in range(setting.base_size)}
    scenarios = {client: runs for client, runs in scenarios.items() if runs}
    counts_by_seed = {
        seed: run.counts
        for seed, run in setting.scenario().by_seed.items()
        if all(seed in runs.by_seed for runs in scenarios.values())
    }
    if not counts_by_seed:
        return {}
    first_counts = next(iter(counts_by_seed.values()))
    seeds = [seed for seed, counts in counts_by_seed.items() if np.array_equal(counts, first_counts)]
    return {client: runs.with_seeds(seeds) for client, runs in scenarios.items()}


def risk_table(setting: FailureSetting) -> pd.DataFrame:
    """Return one row per participant. Values and losses are means over seeds, and NaN until their runs finish."""
    by_client = departures(setting)
    if not by_client:
        return pd.DataFrame()
    runs_by_seed = next(iter(by_client.values())).by_seed
    first_run = next(iter(runs_by_seed.values()))
    no_failure = setting.scenario()
    shapley_runs = setting.shapley_runs().with_seeds(runs_by_seed)
    class_shares = first_run.counts / first_run.counts.sum(axis=0).clip(min=1)
    next_round = ROUNDS_BEFORE_LEAVING + 1

    rows = []
    for client, shares in enumerate(class_shares):
        leaving = by_client.get(client, ScenarioRuns({}))
        row: Json = {"participant": client}
        if "site" in first_run.summary["clients"][client]:
            row["site"] = first_run.summary["clients"][client]["site"]
        holds_most = (shares >= MAIN_HOLDER_SHARE) & (shares < 1)
        row |= {
            "rows": int(first_run.counts[client].sum()),
            "shapley": early_shapley_value(shapley_runs, client).mean(),
            "only_holder_of": [first_run.classes[label] for label in np.flatnonzero(shares == 1)],
            "main_holder_of": [first_run.classes[label] for label in np.flatnonzero(holds_most)],
            "macro_f1_loss": validation_drop(setting, leaving).mean(),
            "immediate_macro_f1_loss": (no_failure.at_round(next_round) - leaving.at_round(next_round)).mean(),
            "test_accuracy_loss": (no_failure.test("accuracy") - leaving.test("accuracy")).mean(),
            "seeds": len(leaving.by_seed),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def _early_records(run: ScenarioRun) -> list[Json]:
    return [record for record in run.summary["history"][1 : ROUNDS_BEFORE_LEAVING + 1] if "shapley" in record]
