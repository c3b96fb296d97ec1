"""Carrying out an exact model's run in its folder, over simulated or real sites."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field

from ...datasets.sites.names import site_names
from ...shared.arrays import Array, Weights, sha256
from ...shared.errors import InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import MANIFEST, Json, RunFolder, announce_stored_result, claim
from ..federation import Federation
from ..records.assessment import client_assessments
from ..records.stored_run import MODEL
from ..records.warnings import unscored_warnings
from ..spec import Spec
from .fitting import RegressionFitter
from .pooling import PooledSites, remove_stored_sums
from .problem import RegressionProblem
from .protocol import SCORING, model_weights
from .result import RegressionRun
from .summary import fit_entries, regression_warnings, round_entries, score_entries
from .survey import Survey

# Beside the data, only these decide the fit. The others say how rows are read and divided, which the data shows.
_IDENTIFYING_OPTIONS = ("model", "ridge", "reference", "site_intercepts", "missing", "seed")
PLAN = {"device": "cpu", "precision": "fp64"}


@dataclass(frozen=True)
class RegressionExperiment:
    """A run of an exact model that is ready to start.

    Attributes:
        spec: The options, with those that the data decides filled in.
        data: The `data` entry of the run's records.
        problem: The regression that those two describe.
        counts: Each client's training rows of each class or stratum.
        labelled_rows: Each client's rows in all splits, complete or not.
        data_identity: What identifies the rows, and which client holds them.
        warnings: What the checks of the data found.
        more_details: What else the manifest holds.
    """

    spec: Spec
    data: Json
    problem: RegressionProblem
    counts: Array
    labelled_rows: Array
    data_identity: Json
    warnings: list[str]
    more_details: Json = field(default_factory=dict)

    def identity(self) -> Json:
        """Return what makes two runs the same."""
        return {name: getattr(self.spec, name) for name in _IDENTIFYING_OPTIONS} | self.data_identity

    def details(self) -> Json:
        """Return what the folder's manifest holds besides the identity."""
        details = {"spec": self.spec.model_dump(), "plan": PLAN, "data": self.data, "counts": self.counts.tolist()}
        return details | self.more_details


def run_regression(experiment: RegressionExperiment, label: str, connect: Callable[[], Federation]) -> RegressionRun:
    """Claim the run's folder, do the rounds that it lacks, and write the report.

    Args:
        experiment: The run.
        label: The start of the folder's name, where the spec has no `out`.
        connect: Brings up the sites. It is not called if the result is stored.
    """
    spec = experiment.spec
    identity = experiment.identity()
    with claim(
        spec.out, kind=RegressionRun.kind, label=label, identity=identity, details=experiment.details()
    ) as folder:
        if folder.summary() and folder.has(MODEL):
            announce_stored_result(folder)
        else:
            folder.write_json(MANIFEST, folder.manifest() | {"spec": spec.model_dump()})
            _fit_and_publish(experiment, folder, connect)
        run = RegressionRun(folder.path)
        if spec.report:
            run.ensure_report()
    return run


def _fit_and_publish(experiment: RegressionExperiment, folder: RunFolder, connect: Callable[[], Federation]) -> None:
    say = ProgressDisplay(experiment.spec.progress).say
    try:
        sites = PooledSites(connect(), experiment.problem.sites, folder, say)
        summary, weights = _fit(experiment, sites)
    except InputError:
        # The cure is another option or other data, and so another run, which should be free to take this folder.
        remove_stored_sums(folder)
        shutil.rmtree(folder.path / "records", ignore_errors=True)
        folder.remove(MANIFEST)
        raise
    summary |= round_entries(folder, sites.round) | {"weights_sha256": sha256(weights)}
    folder.publish(summary, {MODEL: weights})
    remove_stored_sums(folder)


def _fit(experiment: RegressionExperiment, sites: PooledSites) -> tuple[Json, Weights]:
    """Return most of the run's summary, and the model that was fitted on every row."""
    spec = experiment.spec
    problem = experiment.problem
    table = experiment.data["table"]
    survey = Survey.of(problem, sites.survey())
    if spec.missing == "auto":
        survey.require_most_rows(experiment.labelled_rows, each_site=spec.partition == "sites")
    design = survey.design(spec.reference)
    fitter = RegressionFitter(sites, survey, design, spec.rounds)
    ridge = fitter.choose_ridge() if spec.ridge == "auto" else spec.ridge
    fits = fitter.fit(ridge)
    scores = {split: sites.scores(model_weights(design, own), split) for split, own in fits.scoring.items()}

    clients = client_assessments(problem.task, experiment.counts, scores["test"], site_names(table, spec.model_dump()))
    entries = fit_entries(survey, design, fits, ridge, int(experiment.labelled_rows.sum()))
    warnings = regression_warnings(survey, design, fits, entries["regression"], table["together"])
    summary = {
        "status": "finished",
        "spec": spec.model_dump(),
        "plan": PLAN,
        **entries,
        **score_entries(problem, scores["validation"], scores["test"]),
        "personal": [],
        "clients": [client | {"fitted_rows": rows} for client, rows in zip(clients, survey.rows_by_site, strict=True)],
    }
    summary["warnings"] = [*experiment.warnings, *warnings, *unscored_warnings(problem.task, summary)]
    return summary, model_weights(design, fits.reported.coefficients) | {
        SCORING[split]: own for split, own in fits.scoring.items()
    }
