"""What each participant brings, and what is lost if it leaves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.cache import Cache
from ....shared.study.cells import Cell, cell_name
from .effects import loss
from .settings import Setting, Trial, Trials

# The rounds before a participant leaves.
EARLY = 2
MOST = 0.8


def dealt_alike(cells: list[Cell], specs: Mapping[str, Any]) -> list[Cell]:
    """Without the seeds that draw another partition than the first, in which a number means another participant."""
    from ...experiment import Experiment  # A report has no need of torch.

    cache = Cache()
    firsts = dict[str, Array]()
    found = []
    for cell in cells:
        counts = Experiment.prepare(specs[cell.choices[0].run], cache).counts
        if np.array_equal(counts, firsts.setdefault(cell_name(cell.part, cell.labels), counts)):
            found.append(cell)
    return found


def early_value(valued: Trials, client: int) -> "pd.Series[float]":
    return valued.each(lambda t: sum(row["shapley"][client] for row in _early(t)))


def shapley_table(setting: Setting) -> pd.DataFrame:
    """A row a seed and round, and a column a participant."""
    return pd.DataFrame(
        {"seed": seed, "round": row["round"], **{str(n): value for n, value in enumerate(row["shapley"])}}
        | {"gain": row["shapley_gain"]}
        for seed, trial in setting.valued().by_seed.items()
        for row in _early(trial)
    )


def leavers(setting: Setting) -> dict[int, Trials]:
    """Each one's leaving, in the seeds that dealt the rows alike and in which all that ever leave do."""
    found = {client: trials for client in range(setting.base) if (trials := setting.scenario("start", client))}
    shared = [(s, t) for s, t in setting.scenario().by_seed.items() if all(s in f.by_seed for f in found.values())]
    seeds = [seed for seed, trial in shared if np.array_equal(trial.counts, shared[0][1].counts)]
    return {client: trials.among(seeds) for client, trials in found.items() if seeds}


def table(setting: Setting) -> pd.DataFrame:
    """A row a participant. Values and losses are means over seeds, and NaN until their runs have finished."""
    if not (left := leavers(setting)):
        return pd.DataFrame()
    seeds = next(iter(left.values())).by_seed
    trial = next(iter(seeds.values()))
    whole = setting.scenario()
    valued = setting.valued().among(list(seeds))
    shares = trial.counts / trial.counts.sum(axis=0).clip(min=1)
    return pd.DataFrame(
        {
            "participant": client,
            **{key: name for key, name in trial.summary["clients"][client].items() if key == "site"},
            "rows": int(trial.counts[client].sum()),
            "shapley": early_value(valued, client).mean(),
            "only_holder_of": [trial.classes[label] for label in np.flatnonzero(own == 1)],
            "main_holder_of": [trial.classes[label] for label in np.flatnonzero((own >= MOST) & (own < 1))],
            "macro_f1_loss": loss(setting, without := left.get(client, Trials({}))).mean(),
            "immediate_macro_f1_loss": (whole.at(EARLY + 1) - without.at(EARLY + 1)).mean(),
            "test_accuracy_loss": (whole.test("accuracy") - without.test("accuracy")).mean(),
            "seeds": len(without.by_seed),
        }
        for client, own in enumerate(shares)
    )


def _early(trial: Trial) -> list[dict[str, list[float]]]:
    return [row for row in trial.summary["history"][1 : EARLY + 1] if "shapley" in row]
