"""What failures cost, each against the run of the same seed in which nobody fails."""

import numpy as np
import pandas as pd

from .settings import WINDOWS, Setting, Trial, Trials

SCORES = {"macro_f1": "macro F1", "accuracy": "accuracy"}


def percent(values: "pd.Series[float]", sign: str = "") -> str:
    """Mean ± standard deviation over the seeds, in points."""
    values = 100 * values.dropna()
    return "" if values.empty else f"{values.mean():{sign}.1f}" + f"±{values.std():.1f}" * (len(values) > 1)


def loss(setting: Setting, failure: Trials, key: str = "macro_f1_all") -> "pd.Series[float]":
    return (setting.scenario().last(key) - failure.last(key)).dropna()


def optimism(setting: Setting, score: str = "macro_f1") -> "pd.Series[float]":
    start = setting.scenario("start")
    return (start.last(f"{score}_present") - start.last(f"{score}_all")).dropna()


def own_loss(setting: Setting, size: int, score: str = "accuracy") -> "pd.Series[float]":
    """On the rows of participant 0, who left."""
    whole, start = (setting.scenario(window, size=size).client(0, f"validation_{score}") for window in ("", "start"))
    return (whole - start).dropna()


def server_loss(setting: Setting, size: int) -> "pd.Series[float]":
    """On the test rows, which are the same for every size."""
    whole, start = (setting.scenario(window, size=size).test("macro_f1") for window in ("", "start"))
    return (whole - start).dropna()


def cover(trial: Trial) -> float:
    """The share of participant 0's rows for which the others have a row of the same class."""
    return float(np.minimum(trial.counts[0], trial.counts[1:].sum(axis=0)).sum() / trial.counts[0].sum())


def won_back(setting: Setting, key: str = "macro_f1_all") -> "tuple[pd.Series[float], pd.Series[float]]":
    """What the remedy gained and what there was to gain, in the seeds that have both."""
    lost = loss(setting, setting.scenario("start"), key)
    gained = (lost - loss(setting, setting.scenario("start", remedy=True), key)).dropna()
    return gained, lost[gained.index]


def scenarios(setting: Setting) -> dict[str, Trials]:
    found = {"no failure": setting.scenario(), **{window: setting.scenario(window) for window in WINDOWS}}
    found["start, with remedy"] = setting.scenario("start", remedy=True)
    return {name: trials for name, trials in found.items() if trials}


def scenario_table(setting: Setting) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "scenario": name,
            "seeds": len(trials.by_seed),
            "macro F1": percent(trials.last()),
            "change": percent(-loss(setting, trials), "+") * (name != "no failure"),
            "accuracy": percent(trials.last("accuracy_all")),
            "test macro F1": percent(trials.test("macro_f1")),
            "test accuracy": percent(trials.test("accuracy")),
        }
        for name, trials in scenarios(setting).items()
    )


def evaluation_table(setting: Setting) -> pd.DataFrame:
    whole = setting.scenario()
    start = setting.scenario("start")
    return pd.DataFrame(
        {
            "score": name,
            "all": percent(start.last(f"{score}_all")),
            "those present": percent(start.last(f"{score}_present")),
            "estimate": percent(start.last(f"validation_{score}")),
            "loss to all": percent(loss(setting, start, f"{score}_all")),
            "loss that those present see": percent(whole.client(0, f"others_{score}") - start.last(f"{score}_present")),
        }
        for score, name in SCORES.items()
    )


def errors(setting: Setting) -> pd.DataFrame:
    """The mean absolute error against the score of all, over the rounds with an absence in the three windows."""
    trials = [trial for window in WINDOWS for trial in setting.scenario(window).by_seed.values()]
    rows = [row for trial in trials for row in trial.summary["history"] if row["missing"] and "accuracy_present" in row]
    return pd.DataFrame(
        {
            "score": name,
            "rounds": len(rows),
            "those present": 100 * np.mean([abs(row[f"{score}_present"] - row[f"{score}_all"]) for row in rows]),
            "estimate": 100 * np.mean([abs(row[f"validation_{score}"] - row[f"{score}_all"]) for row in rows]),
        }
        for score, name in SCORES.items()
        if rows
    )


def size_table(setting: Setting) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "participants": size,
            "seeds": len(start.by_seed),
            "cover": percent(start.each(cover)),
            "accuracy at 0": percent(start.client(0, "validation_accuracy")),
            "at the others": percent(start.last("accuracy_present")),
            "0's loss of accuracy": percent(own_loss(setting, size).reindex([*start.by_seed])),
            "0's loss of macro F1": percent(own_loss(setting, size, "macro_f1").reindex([*start.by_seed])),
            "loss of test macro F1": percent(server_loss(setting, size).reindex([*start.by_seed])),
        }
        for size, start in by_size(setting).items()
    )


def by_size(setting: Setting) -> dict[int, Trials]:
    """Participant 0 leaves each federation, in the seeds that all of them have with and without the failure."""
    seeds = {size: set(server_loss(setting, size).index) for size in setting.sizes}
    common = set.intersection(*filter(None, seeds.values())) if any(seeds.values()) else set()
    return {size: setting.scenario("start", size=size).among(list(common)) for size in seeds if seeds[size] & common}
