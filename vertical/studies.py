"""Vertical comparisons as the subject of a study."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from ..shared.cache import Cache
from ..shared.options import RunOptions, expanded
from ..shared.storage.run_folder import Json
from ..shared.study.adapter import CostEstimate, RunAdapter
from ..shared.study.result import StudyResult
from ..shared.study.study_file import StudyFile
from ..shared.user_code import anchored
from .evaluation.comparison import WorkItem
from .evaluation.gains import headline_metric, metric_names
from .evaluation.schedule import group_folds
from .pima_spec import PimaSpec
from .runner import run_comparison
from .setups import ComparisonSetup, setup_pima, setup_tables
from .spec import CENTRALIZED, SPLIT, TableSpec, Words
from .splitnn.user_encoders import parse_encoder_option

_TRIAL_EPOCHS = 5
_TRIAL_ROWS = 20_000
_PATIENCES = 3  # The last is a guess at the length of a training that stops.


class Cell(TableSpec):
    tables: Words = Field(exclude=True, description="The files, as FILE or NAME=FILE.")


class VerticalAdapter(RunAdapter):
    kind = "vertical"

    def __init__(self, spec: type[RunOptions]) -> None:
        self.spec = spec
        self._cache = Cache()

    def resolve_paths(self, options: Json, folder: Path) -> Json:
        def table(word: str) -> str:
            name, equals, path = word.partition("=")
            whole = not equals or (folder / word).exists()
            return str(folder / expanded(word)) if whole else f"{name}={folder / expanded(path)}"

        given = {"tables": options.get("tables"), "encoder": parse_encoder_option(options.get("encoder"))}
        places: dict[str, Callable[[str], str]] = {"tables": table, "encoder": lambda word: anchored(word, folder)}
        return options | {name: _each(places[name], value) for name, value in given.items() if value is not None}

    def identify(self, spec: PimaSpec | Cell) -> tuple[str, Json]:
        setup = self._setup(spec)
        contest = setup.cross_validation
        return f"{contest.cohort.name}-{contest.spec.clients}-seed-{spec.seed}", setup.identity

    def estimate_cost(self, spec: PimaSpec | Cell) -> CostEstimate:
        contest = self._setup(spec).cross_validation
        folds = contest.folds()
        most = contest.spec.epochs or 1
        patience = contest.spec.patience
        epochs = min(most, _TRIAL_EPOCHS, 1 + _TRIAL_ROWS // len(contest.cohort.labels))
        short = contest.spec.model_copy(update={"epochs": epochs, "private": False, "boosting": False})
        team = group_folds(contest, folds)[0]
        trial = replace(contest, spec=short)
        began = time.perf_counter()
        trial(WorkItem(team, trial.models))
        seconds = (time.perf_counter() - began) / epochs / len(team)
        return CostEstimate(len(folds), seconds * min(most, _PATIENCES * (patience or most)), can_stop_early=True)

    def execute(self, spec: PimaSpec | Cell, precision: str) -> None:
        run_comparison(self._setup(spec), announce_stored=False)

    def _setup(self, spec: PimaSpec | Cell) -> ComparisonSetup:
        return setup_tables(spec.tables, spec, self._cache) if isinstance(spec, Cell) else setup_pima(spec)


def subject_of(path: Path, given: Json) -> VerticalAdapter:
    """A study that names no tables is on Pima."""
    points = StudyFile.read(path, quick=bool(given.get("quick"))).combinations({})
    names = [*given, *(name for point in points for name in point.options)]
    return VerticalAdapter(Cell if any(name.partition(".")[0] == "tables" for name in names) else PimaSpec)


def _each(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _each(change, one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [_each(change, one) for one in value]
    return change(value) if isinstance(value, str) else value


class VerticalStudy(StudyResult):
    kind = "vertical study"

    @property
    def headline(self) -> tuple[str, ...]:  # type: ignore[override]
        metric = "r2" if any("split_r2" in cell["measures"] for cell in self.summary["cells"]) else "auc"
        return f"split_{metric}", f"best_party_{metric}", f"centralized_{metric}"

    def measures(self, summary: Json) -> Json:
        models = summary["models"]
        names = metric_names(summary)
        headline = headline_metric(summary)
        best = max(summary["gains"], key=lambda party: models[party][headline]["mean"])
        return {
            f"{name}_{metric}": models[model][metric]["mean"]
            for name, model in {SPLIT: SPLIT, "best_party": best, CENTRALIZED: CENTRALIZED}.items()
            for metric in names
        }
