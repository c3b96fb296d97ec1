"""Vertical comparisons as the subject of a study."""

import time
from pathlib import Path

from ..shared.options import RunOptions
from ..shared.records import Json
from ..shared.study import result
from ..shared.study.subject import Effort
from .findings import metrics
from .folds import make_folds
from .pima_spec import Spec
from .runner import compare_on_pima, pima_contest
from .schedule import teams
from .spec import CENTRALIZED, SPLIT


class Comparisons:
    kind, can_tune = "vertical", False
    spec: type[RunOptions] = Spec
    analyses: tuple[str, ...] = ()

    def locate(self, options: Json, folder: Path) -> Json:
        return options

    def identify(self, spec: Spec) -> tuple[str, Json]:
        return f"pima-{spec.clients}-seed-{spec.seed}", pima_contest(spec)[1]

    def check(self, analysis: str, cells: list[tuple[str, Json, Spec]]) -> None:
        """It has no analysis of its own."""

    def effort(self, spec: Spec) -> Effort:
        epochs = min(spec.epochs, 3)
        contest, _ = pima_contest(spec.model_copy(update={"epochs": epochs, "private_epochs": 1}))
        folds = make_folds(spec, contest.cohort.labels)
        team, began = teams(contest, folds)[0], time.perf_counter()
        contest((team, contest.models))
        seconds = (time.perf_counter() - began) * spec.epochs / epochs / len(team)
        return Effort(len(folds), seconds, guessed=spec.patience > 0)

    def furnish(self, spec: Spec, analysis: str, folder: Path) -> None:
        """Its report needs only the runs."""

    def execute(self, spec: Spec) -> None:
        compare_on_pima(spec)


class Study(result.Study):
    kind = "vertical study"
    headline = ("split_auc", "best_party_auc", "centralized_auc")

    def measures(self, summary: Json) -> Json:
        models, parties = summary["models"], summary["gains"]
        best = max(parties, key=lambda party: models[party]["auc"]["mean"])
        return {
            f"{name}_{metric}": models[model][metric]["mean"]
            for name, model in {SPLIT: SPLIT, "best_party": best, CENTRALIZED: CENTRALIZED}.items()
            for metric in metrics("binary")[0]
        }
