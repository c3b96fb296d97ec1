"""Studies of vertical comparisons: how their runs are checked, timed and executed, and what their result shows."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from ..shared.cache import Cache
from ..shared.options import RunOptions, expanded
from ..shared.reporting.overview import Overview
from ..shared.storage.run_folder import Json
from ..shared.study.adapter import CostEstimate, RunAdapter
from ..shared.study.cells import cell_name
from ..shared.study.overview import score_table, study_overview
from ..shared.study.result import StudyResult
from ..shared.study.rows import by_seed
from ..shared.study.study_file import StudyFile
from ..shared.tasks.scores import CHANCE
from ..shared.user_code import with_absolute_path
from .evaluation.comparison import WorkItem
from .evaluation.gains import headline_metric, holder_without_columns, metric_names
from .evaluation.schedule import group_folds
from .pima_spec import PimaSpec
from .runner import run_comparison
from .setups import ComparisonSetup, setup_pima, setup_tables
from .spec import CENTRALIZED, PRIVATE, SPLIT, TableSpec, Words
from .splitnn.user_encoders import parse_encoder_option
from .wording import METRIC_TITLES, join_words

# A run's cost is timed on this many epochs, or on fewer if they would cover more than this many rows.
_TIMED_EPOCHS = 5
_TIMED_ROWS = 20_000
# A guess at how long a training with early stopping lasts, as a multiple of its patience.
_EPOCHS_PER_PATIENCE = 3

# The names of two measures, beside those of the models.
_BEST_PARTY = "best_party"
_LABEL_HOLDER = "label_holder"
_MAX_CELLS_NAMED = 8


class TableStudySpec(TableSpec):
    """The options of a study's run on the user's tables, which here are an option too."""

    tables: Words = Field(exclude=True, description="The files, as FILE or NAME=FILE.")


class VerticalAdapter(RunAdapter):
    """Connects vertical comparisons to the study runner."""

    kind = "vertical"

    def __init__(self, spec: type[RunOptions]) -> None:
        self.spec = spec
        self._cache = Cache()

    @classmethod
    def for_study(cls, path: Path, overrides: Json) -> "VerticalAdapter":
        """Return the adapter for a study file. A study that names no tables is on Pima."""
        combinations = StudyFile.read(path, quick=bool(overrides.get("quick"))).combinations({})
        names = [*overrides, *(name for combination in combinations for name in combination.options)]
        has_tables = any(name.partition(".")[0] == "tables" for name in names)
        return cls(TableStudySpec if has_tables else PimaSpec)

    def resolve_paths(self, options: Json, folder: Path) -> Json:
        options = dict(options)
        if options.get("tables") is not None:
            options["tables"] = _map_strings(partial(_resolve_table, folder=folder), options["tables"])
        if options.get("encoder") is not None:
            encoders = parse_encoder_option(options["encoder"])
            options["encoder"] = _map_strings(partial(with_absolute_path, folder=folder), encoders)
        return options

    def identify(self, spec: PimaSpec | TableStudySpec) -> tuple[str, Json]:
        setup = self._setup(spec)
        cohort = setup.cross_validation.cohort
        return f"{cohort.name}-{len(cohort.frames)}-seed-{spec.seed}", setup.identity

    def estimate_cost(self, spec: PimaSpec | TableStudySpec) -> CostEstimate:
        full = self._setup(spec).cross_validation
        folds = full.folds()
        max_epochs = full.spec.epochs or 1
        timed_epochs = min(max_epochs, _TIMED_EPOCHS, 1 + _TIMED_ROWS // len(full.cohort.labels))
        timed_folds = group_folds(full, folds)[0]
        short_spec = full.spec.model_copy(update={"epochs": timed_epochs, "private": False, "boosting": False})
        short = replace(full, spec=short_spec)

        start = time.perf_counter()
        short(WorkItem(timed_folds, short.models))
        seconds_per_epoch = (time.perf_counter() - start) / timed_epochs / len(timed_folds)
        expected_epochs = min(max_epochs, _EPOCHS_PER_PATIENCE * (full.spec.patience or max_epochs))
        return CostEstimate(len(folds), seconds_per_epoch * expected_epochs, can_stop_early=True)

    def execute(self, spec: PimaSpec | TableStudySpec, precision: str) -> None:
        run_comparison(self._setup(spec), announce_stored=False)

    def _setup(self, spec: PimaSpec | TableStudySpec) -> ComparisonSetup:
        if isinstance(spec, PimaSpec):
            return setup_pima(spec)
        return setup_tables(spec.tables, spec, self._cache)


class VerticalStudy(StudyResult):
    """A study of vertical comparisons, finished or not."""

    kind = "vertical study"

    @property
    def headline(self) -> tuple[str, ...]:
        """The measures that the overview shows, the main one first."""
        found = {measure for row in self.summary["cells"] for measure in row["measures"]}
        metric = "r2" if f"{SPLIT}_r2" in found else "auc"
        measures = []
        for name in (SPLIT, PRIVATE, _LABEL_HOLDER, _BEST_PARTY, CENTRALIZED):
            measure = f"{name}_{metric}"
            if measure in found or name not in (PRIVATE, _LABEL_HOLDER):
                measures.append(measure)
        return tuple(measures)

    def measures(self, summary: Json) -> Json:
        models = summary["models"]
        headline = headline_metric(summary)
        best_party = max(summary["columns"], key=lambda party: models[party][headline]["mean"])
        model_by_name = {SPLIT: SPLIT, _BEST_PARTY: best_party, CENTRALIZED: CENTRALIZED}
        if PRIVATE in models:
            model_by_name[PRIVATE] = PRIVATE
        measures = {
            f"{name}_{metric}": models[model][metric]["mean"]
            for name, model in model_by_name.items()
            for metric in metric_names(summary)
        }
        if holder_without_columns(summary):
            measures[f"{_LABEL_HOLDER}_{headline}"] = CHANCE[headline]
        return measures

    def overview(self) -> Overview:
        findings = [finding for metric in ("auc", "r2") for finding in self._deployment_findings(metric)]
        return study_overview(self, score_table(self), findings)

    def _deployment_findings(self, metric: str) -> list[str]:
        """Say in which cells a deployment does worse than going alone, by the means over the seeds."""
        # A label holder with no columns is compared with chance, since no other party has labels to train on.
        baselines = {_LABEL_HOLDER: "the label holder alone, which has no columns", _BEST_PARTY: "the best party alone"}
        losses_by_baseline: dict[str, list[str]] = {}
        for part, labels, rows in self.groups():
            deployed = by_seed(rows, f"{PRIVATE}_{metric}").dropna()
            if deployed.empty:
                continue
            baseline = _LABEL_HOLDER if by_seed(rows, f"{_LABEL_HOLDER}_{metric}").notna().any() else _BEST_PARTY
            gain = deployed.mean() - by_seed(rows, f"{baseline}_{metric}").mean()
            losses = losses_by_baseline.setdefault(baseline, [])
            if gain < 0:
                losses.append(f"{cell_name(part, labels)} ({gain:+.3f})")

        subject = f"In mean {METRIC_TITLES[metric]}, a real deployment ({PRIVATE})"
        return [
            f"{subject} scores below {baselines[baseline]}, in {join_words(losses, _MAX_CELLS_NAMED)}."
            if losses
            else f"{subject} never scores below {baselines[baseline]}."
            for baseline, losses in losses_by_baseline.items()
        ]


def _resolve_table(word: str, folder: Path) -> str:
    """Take the path in FILE or NAME=FILE from the study file's folder."""
    name, equals, path = word.partition("=")
    if not equals or (folder / word).exists():
        return str(folder / expanded(word))
    return f"{name}={folder / expanded(path)}"


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Apply `change` to every string in a value, also inside lists and dictionaries."""
    if isinstance(value, dict):
        return {key: _map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
