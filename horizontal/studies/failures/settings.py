"""A study's finished runs, found by who was absent when, so that a user's own file reads as the built-in one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ....shared.options import flag
from ....shared.storage.run_folder import Json
from ....shared.study.cells import cell_name
from ....shared.study.rows import finished
from ...availability.windows import normalize_windows
from ...spec import Spec

if TYPE_CHECKING:
    from ..result import Study

WINDOWS = ("start", "middle", "end")
_SCENARIO_AXES = ("scenario", "available", "remedy", "clients", "participant")
_SCENARIO_OPTIONS = {"available", "remedy", "clients", "seed", "rounds", "shapley", "shapley_rows", "coalitions"}


@dataclass(frozen=True)
class Trial:
    """A finished run. `counts` has its participants' training rows of each of the `classes`."""

    summary: Json
    counts: Array
    classes: list[str]

    @property
    def spec(self) -> Json:
        return dict(self.summary["spec"])

    @property
    def last(self) -> Json:
        """The round that the run reports."""
        return dict(self.summary["history"][self.summary["best_round"]])


@dataclass(frozen=True)
class Trials:
    """One scenario, by seed."""

    by_seed: dict[int, Trial]

    def __bool__(self) -> bool:
        return bool(self.by_seed)

    def each(self, read: Callable[[Trial], float | None]) -> "pd.Series[float]":
        return pd.Series({seed: read(trial) for seed, trial in self.by_seed.items()}, dtype=float)

    def last(self, key: str = "macro_f1_all") -> "pd.Series[float]":
        return self.each(lambda trial: trial.last.get(key))

    def at(self, round_: int, key: str = "macro_f1_all") -> "pd.Series[float]":
        return self.each(lambda t: next((row.get(key) for row in t.summary["history"][round_:]), None))

    def test(self, key: str) -> "pd.Series[float]":
        return self.each(lambda trial: trial.summary["test"][key])

    def client(self, number: int, key: str) -> "pd.Series[float]":
        return self.each(lambda trial: trial.summary["clients"][number].get(key))

    def curve(self, key: str = "macro_f1_all") -> "pd.Series[float]":
        """The mean over the seeds, from round 1."""
        rows = pd.DataFrame(row for trial in self.by_seed.values() for row in trial.summary["history"][1:])
        return rows.groupby("round")[key].mean()

    def among(self, seeds: "pd.Index[int] | list[int]") -> "Trials":
        return Trials({seed: trial for seed, trial in self.by_seed.items() if seed in seeds})


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in their scenario. `base` is the size of the federation that the others add to."""

    name: str
    trials: list[Trial]
    base: int

    @property
    def sizes(self) -> list[int]:
        return sorted({len(trial.counts) for trial in self.trials})

    def scenario(self, window: str = "", client: int = 0, *, size: int = 0, remedy: bool = False) -> Trials:
        """Where `client` is there only in `window`; without one, where nobody fails."""
        rounds = max(trial.spec["rounds"] for trial in self.trials)
        windows = normalize_windows([f"{client}:{window}"] if window else [], rounds)
        usual = next((trial.spec["remedy"] for trial in self.trials if not trial.spec["available"]), None)
        wanted = (rounds, windows, remedy)
        return self._where(size, lambda spec: (spec["rounds"], spec["available"], spec["remedy"] != usual) == wanted)

    def valued(self) -> Trials:
        """Where everyone has Shapley values."""
        return self._where(0, lambda spec: spec["shapley"] and not spec["available"])

    def _where(self, size: int, wanted: Callable[[Json], bool]) -> Trials:
        found = [t for t in self.trials if len(t.counts) == (size or self.base) and wanted(t.spec)]
        return Trials({trial.spec["seed"]: trial for trial in found})


def settings(study: "Study", rows: list[Json]) -> list[Setting]:
    found = []
    for name in dict.fromkeys(_setting_name(row["labels"]) for row in rows):
        own = [row for row in rows if _setting_name(row["labels"]) == name]
        # By the design and not by what has finished, or a verdict would change its federation as the study goes on.
        smallest = min(row["labels"].get("clients", 0) for row in own)
        trials = [(row["labels"].get("clients", 0), _trial(study, row)) for row in finished(own)]
        base = next((len(trial.counts) for size, trial in trials if size == smallest), 0)
        found += [Setting(name, [trial for _, trial in trials], base)] if trials else []
    return found


def _trial(study: "Study", row: Json) -> Trial:
    manifest = study.ledger.files(row["run"]).manifest()
    return Trial(study.outcome(row), np.array(manifest["counts"]), manifest["data"]["classes"])


def require_pairs(cells: list[tuple[str, Json, Spec]]) -> None:
    """A difference between two scenarios must come from the failure alone."""
    firsts: dict[str, Json] = {}
    if all(spec.available for _, _, spec in cells):
        raise InputError("The study needs a run in which nobody fails, to compare with. Leave out --available.")
    for part, labels, spec in cells:
        if spec.is_baseline or spec.server_validates:
            raise InputError(
                "The failures analysis reads a federation's scores at its participants. "
                "Leave out the baselines and --validation server."
            )
        options = spec.model_dump(exclude=_SCENARIO_OPTIONS)
        first = firsts.setdefault(_setting_name(labels), options)
        for name in (name for name in options if options[name] != first[name]):
            raise InputError(
                f"The cell {cell_name(part, labels)} has another {flag(name)} than those that it is compared with. "
                "Set it in [base], or give it an axis of its own."
            )


def _setting_name(labels: Json) -> str:
    own = {axis: label for axis, label in labels.items() if axis not in _SCENARIO_AXES}
    return cell_name("", own) if own else ""
