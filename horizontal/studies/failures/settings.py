"""Finding a study's runs by who was absent when, so that a user's own file is read like the built-in one.

A *scenario* says who fails and when. A *setting* is all runs that differ only in their scenario.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ....shared.options import flag
from ....shared.storage.run_folder import Json
from ....shared.study.adapter import CellSpec
from ....shared.study.cells import cell_name
from ....shared.study.records import StudyRecords
from ....shared.study.rows import finished
from ...availability.windows import normalize_windows

WINDOWS = ("start", "middle", "end")
_SCENARIO_AXES = ("scenario", "available", "remedy", "clients", "participant")
_SCENARIO_OPTIONS = {"available", "remedy", "clients", "seed", "rounds", "shapley", "shapley_rows", "coalitions"}


@dataclass(frozen=True)
class ScenarioRun:
    """A finished run. `counts` has its training rows by participant and class."""

    summary: Json
    counts: Array
    classes: list[str]

    @property
    def spec(self) -> Json:
        return dict(self.summary["spec"])

    @property
    def size(self) -> int:
        """The number of participants."""
        return len(self.counts)


@dataclass(frozen=True)
class ScenarioRuns:
    """The runs of one scenario, by seed. Its methods return one value per seed, with NaN where a run lacks it."""

    by_seed: dict[int, ScenarioRun]

    def __bool__(self) -> bool:
        return bool(self.by_seed)

    def map(self, read: Callable[[ScenarioRun], float | None]) -> "pd.Series[float]":
        """Apply a function to each run."""
        return pd.Series({seed: read(run) for seed, run in self.by_seed.items()}, dtype=float)

    def reported(self, key: str = "macro_f1_all") -> "pd.Series[float]":
        """Return a value of the history, at the round that each run reports."""
        return self.map(lambda run: run.summary["history"][run.summary["best_round"]].get(key))

    def at_round(self, number: int, key: str = "macro_f1_all") -> "pd.Series[float]":
        """Return a value of the history, at one round."""

        def read(run: ScenarioRun) -> float | None:
            history: list[dict[str, float]] = run.summary["history"]
            return history[number].get(key) if number < len(history) else None

        return self.map(read)

    def test(self, metric: str) -> "pd.Series[float]":
        """Return a test score."""
        return self.map(lambda run: run.summary["test"][metric])

    def client(self, number: int, key: str) -> "pd.Series[float]":
        """Return a value of one participant's row in the summary."""
        return self.map(lambda run: run.summary["clients"][number].get(key))

    def mean_curve(self, key: str = "macro_f1_all") -> "pd.Series[float]":
        """Return a value of the history by round, from round 1, as the mean over the seeds."""
        records = pd.DataFrame(record for run in self.by_seed.values() for record in run.summary["history"][1:])
        return records.groupby("round")[key].mean()

    def with_seeds(self, seeds: Collection[int]) -> "ScenarioRuns":
        """Keep only these seeds."""
        return ScenarioRuns({seed: run for seed, run in self.by_seed.items() if seed in seeds})


@dataclass(frozen=True)
class FailureSetting:
    """The finished runs that differ only in their scenario.

    `base_size` is the number of participants in the smallest federation, to which the larger ones add.
    """

    name: str
    runs: list[ScenarioRun]
    base_size: int

    @property
    def sizes(self) -> list[int]:
        """The numbers of participants that occur."""
        return sorted({run.size for run in self.runs})

    def scenario(self, window: str = "", client: int = 0, *, size: int = 0, remedy: bool = False) -> ScenarioRuns:
        """Return the full-length runs in which `client` is present only in `window`, or without one, nobody fails.

        Args:
            window: One of `WINDOWS`.
            client: The participant that fails.
            size: The number of participants. The default is `base_size`.
            remedy: Whether the runs have a remedy that the runs without a failure lack.
        """
        rounds = max(run.spec["rounds"] for run in self.runs)
        available = normalize_windows([f"{client}:{window}"] if window else [], rounds)
        usual_remedy = next((run.spec["remedy"] for run in self.runs if not run.spec["available"]), None)

        def matches(spec: Json) -> bool:
            adds_remedy = spec["remedy"] != usual_remedy
            return bool(spec["rounds"] == rounds and spec["available"] == available and adds_remedy == remedy)

        return self._select(size or self.base_size, matches)

    def shapley_runs(self) -> ScenarioRuns:
        """Return the runs in which every participant has a Shapley value."""
        return self._select(self.base_size, lambda spec: spec["shapley"] and not spec["available"])

    def _select(self, size: int, matches: Callable[[Json], bool]) -> ScenarioRuns:
        return ScenarioRuns({run.spec["seed"]: run for run in self.runs if run.size == size and matches(run.spec)})


def find_settings(study: StudyRecords, rows: list[Json]) -> list[FailureSetting]:
    """Group the rows of a study's summary into settings. One without a finished run is left out."""
    rows_by_name: dict[str, list[Json]] = {}
    for row in rows:
        rows_by_name.setdefault(_setting_name(row["labels"]), []).append(row)

    settings = []
    for name, setting_rows in rows_by_name.items():
        # The file says which federation is the smallest. Were it the smallest that has finished, a verdict would
        # change its federation as the study goes on.
        smallest = min(row["labels"].get("clients", 0) for row in setting_rows)
        runs = []
        base_size = 0
        for row in finished(setting_rows):
            manifest = study.outcomes.folder(row["run"]).manifest()
            run = ScenarioRun(study.run_summary(row), np.array(manifest["counts"]), manifest["data"]["classes"])
            runs.append(run)
            if not base_size and row["labels"].get("clients", 0) == smallest:
                base_size = run.size
        if runs:
            settings.append(FailureSetting(name, runs, base_size))
    return settings


def require_pairs(cells: list[CellSpec]) -> None:
    """Refuse a study in which a difference between two scenarios could come from anything but the failure."""
    if all(spec.available for _, _, spec in cells):
        raise InputError("The study needs a run in which nobody fails, to compare with. Leave out --available.")
    options_by_setting: dict[str, Json] = {}
    for part, labels, spec in cells:
        if spec.is_baseline or spec.server_validates:
            raise InputError(
                "The failures analysis reads a federation's scores at its participants. "
                "Leave out the baselines and --validation server."
            )
        options = spec.model_dump(exclude=_SCENARIO_OPTIONS)
        expected = options_by_setting.setdefault(_setting_name(labels), options)
        differing = [name for name in options | expected if options.get(name) != expected.get(name)]
        if differing:
            raise InputError(
                f"The cell {cell_name(part, labels)} has another {flag(differing[0])} than those that it is compared "
                "with. Set it in [base], or give it an axis of its own."
            )


def _setting_name(labels: Json) -> str:
    setting_labels = {axis: label for axis, label in labels.items() if axis not in _SCENARIO_AXES}
    return cell_name("", setting_labels) if setting_labels else ""
