"""Running the worth study in its folder. Each fold is stored as it ends, so that an interrupted study resumes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....datasets.dataset import Dataset
from ....datasets.loading import load_chosen
from ....shared import seeds
from ....shared.arrays import Array, sha256
from ....shared.data_problems import problem_sentences, require_no_problems
from ....shared.errors import InputError
from ....shared.parallel.workers import available_cores, worker_pool
from ....shared.progress import progress_bar
from ....shared.storage.run_folder import RUNS, Json, RunFolder, announce_stored_result, claim, folder_name
from ....shared.study.outcomes import RunOutcomes
from ...regression.families import family_of
from ...spec import Spec
from ...strategies.basic.centralized import Centralized
from ...strategies.basic.local import Local
from .estimates import LEFT_OUT, HeldOutOutputs
from .folds import SiteFolds
from .learner import MODELS, ModelLearner
from .networks import NetworkLearner
from .options import KIND, NAME, WorthOptions
from .regressions import RegressionLearner
from .result import WorthStudy

_QUICK_SAMPLE = 5000
_PARTS = "outputs"  # The folder, inside the study's, that holds the held-out outputs.
# A federation that has lost more of its rows than a fold holds out says little of the one that a new site would get.
_MOST_OVERLAP = 0.2
_NOT_MEASURED = "How the model does at a site that took no part was not measured."
_NO_SHARED_MODEL = (
    f"{_NOT_MEASURED} This strategy has no model for such a site: each site has its own, or it needs all of the sites."
)


@dataclass(frozen=True)
class _TestFold:
    """One fold of one repeat, on which every model is tested."""

    repeat: int
    fold: int

    @property
    def title(self) -> str:
        return f"repeat {self.repeat + 1}, fold {self.fold + 1}"

    @property
    def file(self) -> str:
        return f"{_PARTS}/repeat-{self.repeat}-fold-{self.fold}.safetensors"

    def outputs(self, learner: ModelLearner, folds: SiteFolds) -> dict[str, Array]:
        sites = folds.split(folds.fold_of_row(self.repeat) == self.fold, self.repeat, self.fold)
        return learner.test_outputs(sites, seeds.derive(folds.seed, "worth fold", self.repeat, self.fold))


@dataclass(frozen=True)
class _LeftOutSite:
    """A site on which the federation of all other sites is tested."""

    site: int
    name: str

    @property
    def title(self) -> str:
        return f"without {self.name}"

    @property
    def file(self) -> str:
        return f"{_PARTS}/without-site-{self.site}.safetensors"

    def outputs(self, learner: ModelLearner, folds: SiteFolds) -> dict[str, Array]:
        # A patient whom several sites have must not be trained on at the others.
        sites = folds.split(folds.has_patient_of(self.site), self.site)
        others = [site for site in sites if len(site["train"]) > 1]
        seed = seeds.derive(folds.seed, "worth without site", self.site)
        outputs = learner.outputs_elsewhere(others, folds.rows[folds.site == self.site], seed)
        return {LEFT_OUT: np.empty(0) if outputs is None else outputs}


def run_worth(given: Mapping[str, Any]) -> WorthStudy:
    """Run or resume the study. `given` has the fields of `WorthOptions`, and any options of a run."""
    options = WorthOptions.build({name: value for name, value in given.items() if name in WorthOptions.model_fields})
    run_options = {name: value for name, value in given.items() if name not in WorthOptions.model_fields}
    run_options["seed"] = options.seed
    if options.quick and run_options.get("sample") is None:
        run_options["sample"] = _QUICK_SAMPLE
    data, learner = prepare_learner(run_options)
    folds = SiteFolds.of(data, learner.clients, options.folds, options.seed)

    design = {"folds": options.folds, "repeats": options.repeats, "quick": options.quick}
    identity = learner.identity | design
    if data.table and data.table.patients is not None:  # The IDs decide the folds, and are no input.
        identity["patients"] = sha256({"patients": folds.patient})[:16]
    details = design | {
        "spec": learner.spec.model_dump(),
        "strategy": learner.spec.strategy_name,
        "sites": folds.names,
        "left_out_note": _why_no_site_is_left_out(folds),
        "data": {"name": data.name, "classes": data.classes, **data.task_entries, **data.about},
        "shared_patients": folds.n_shared_patients,
        "warnings": problem_sentences(data.problems),
    }
    if options.dry_run:
        return WorthStudy(options.out or RUNS / folder_name(NAME, identity), details)
    with claim(
        options.out,
        kind=KIND,
        label=NAME,
        identity=identity,
        details=details,
        unverifiable=learner.unverifiable,
        also_writes=[_PARTS, "runs"],
    ) as folder:
        if folder.summary():
            announce_stored_result(folder)
        else:
            began = time.perf_counter()
            workers = 1 if learner.uses_gpu else options.workers or available_cores()
            _store_missing_outputs(learner, folds, options, workers, folder)
            runs = learner.store_runs(RunOutcomes(folder))
            summary = _summarize(_read_outputs(data, folds, options.repeats, folder), details, runs)
            folder.publish(summary | {"seconds": time.perf_counter() - began, "workers": workers})
        study = WorthStudy(folder.path)
        if options.report:
            study.ensure_report()
    return study


def prepare_learner(run_options: Mapping[str, Any]) -> tuple[Dataset, ModelLearner]:
    """Check the options, read and check the tables, and find out how to train the model."""
    spec = Spec.build(run_options)
    if spec.engine == "flower":
        raise InputError("A study runs on the local engine. Leave out --engine.")
    if spec.is_baseline:
        raise InputError("The worth study trains both baselines itself. Give --strategy a federated one, or omit it.")
    data = load_chosen(spec)
    require_no_problems(data.problems, ignore_checks=spec.ignore_checks)
    family = family_of(spec.model)
    return data, RegressionLearner(spec, family, data) if family else NetworkLearner(spec, run_options, data)


def _test_folds(folds: SiteFolds, repeats: int) -> list[_TestFold]:
    return [_TestFold(repeat, fold) for repeat in range(repeats) for fold in range(folds.n_folds)]


def _left_out_sites(folds: SiteFolds) -> list[_LeftOutSite]:
    if _why_no_site_is_left_out(folds):
        return []
    return [_LeftOutSite(site, name) for site, name in enumerate(folds.names)]


def _why_no_site_is_left_out(folds: SiteFolds) -> str | None:
    """Return the cause and the cure if the sites share too many patients for one to stand for a new site."""
    overlaps = [folds.overlap_with(site) for site in range(len(folds.names))]
    if max(overlaps) <= _MOST_OVERLAP:
        return None
    return (
        f"{_NOT_MEASURED} Of the other sites' rows, {max(overlaps):.0%} seem to be of patients whom "
        f"{folds.names[np.argmax(overlaps)]} has too, and a model for that site must not learn from them. If each site "
        "numbers its own patients, so that IDs match only by chance, put the site's name before each ID."
    )


def _store_missing_outputs(
    learner: ModelLearner, folds: SiteFolds, options: WorthOptions, workers: int, folder: RunFolder
) -> None:
    parts: list[_TestFold | _LeftOutSite] = [*_test_folds(folds, options.repeats), *_left_out_sites(folds)]
    missing = [part for part in parts if not folder.has(part.file)]
    if not missing:
        return
    with (
        worker_pool(partial(_outputs_of, learner, folds), workers=workers, most_tasks=len(missing)) as compute,
        progress_bar("step", total=len(parts), done=len(parts) - len(missing), show=options.progress) as advance,
    ):
        for part, outputs in zip(missing, compute(missing), strict=True):
            folder.write_arrays(part.file, outputs)
            advance(part.title)


def _outputs_of(learner: ModelLearner, folds: SiteFolds, part: _TestFold | _LeftOutSite) -> dict[str, Array]:
    return part.outputs(learner, folds)


def _read_outputs(data: Dataset, folds: SiteFolds, repeats: int, folder: RunFolder) -> HeldOutOutputs:
    """Put the stored outputs in the order of the rows."""
    fold_of_row = np.array([folds.fold_of_row(repeat) for repeat in range(repeats)])
    shape = (*fold_of_row.shape, data.task.n_outputs)
    outputs = {model: np.empty(shape) for model in MODELS}
    for part in _test_folds(folds, repeats):
        for model, stored in folder.read_arrays(part.file).items():
            outputs[model][part.repeat, fold_of_row[part.repeat] == part.fold] = stored
    elsewhere = [folder.read_arrays(part.file)[LEFT_OUT] for part in _left_out_sites(folds)]
    if elsewhere and all(own.size for own in elsewhere):
        outputs[LEFT_OUT] = np.tile(np.concatenate(elsewhere), (repeats, 1, 1))
    return HeldOutOutputs(data, folds, outputs, fold_of_row)


def _summarize(held_out: HeldOutOutputs, details: Json, runs: list[str]) -> Json:
    """Return the summary. As in any study it has `cells`: here one for each model and repeat."""
    strategies = (Local.name, details["strategy"], "fine-tuned", Centralized.name)
    cells = [
        {
            "part": "",
            "labels": {"strategy": strategy},
            "seed": repeat,
            "status": "finished",
            "tuned": "",
            "measures": {f"test_{metric}": score for metric, score in scores.items()},
            "message": "",
            "run": model if model in runs else "",
        }
        for model, strategy in zip(MODELS, strategies, strict=True)
        for repeat, scores in enumerate(held_out.scores(model))
    ]
    worth = held_out.estimates()
    if LEFT_OUT not in held_out.outputs:
        worth["left_out_note"] = details["left_out_note"] or _NO_SHARED_MODEL
    return WorthStudy.summary_of(details, cells) | {"worth": worth, "curves": held_out.curves()}
