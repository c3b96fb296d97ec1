"""An exact model's rounds at a real server."""

from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from ....datasets.dataset import SPLITS
from ....shared.arrays import Array, ArrayTree, flatten
from ....shared.data_problems import problem_sentences
from ....shared.storage.formats import array_to_json
from ....shared.storage.run_folder import Json
from ...engines.remote import RemoteFederation
from ...exact import protocol
from ...exact.problem import RegressionProblem
from ...exact.runner import RegressionExperiment, run_regression
from ...exact.survey import MOST_TERMS
from ...federation import Evaluate, Reply, Request
from ...participants import Participant
from ..remote_sites import RemoteSites
from ..reply_checks import check_scores, max_sums_bytes, require_like
from ..served import agreed_problems, as_partitioned, data_identity, site_setups
from ..spec import ServeSpec

_SPARE_BYTES = 2**24  # For the header, and for the spellings of the categories.


def serve_regression(given: ServeSpec, agreement: Json, sites: RemoteSites) -> None:
    """Do the rounds that the run's folder lacks over the real sites, and store its result."""
    spec = as_partitioned(given, agreement)
    problem = RegressionProblem.of(spec.model_dump(), agreement["data"])
    counts = np.array(agreement["counts"])
    experiment = RegressionExperiment(
        spec,
        agreement["data"],
        problem,
        counts[:, SPLITS.index("train")],
        counts.sum(axis=(1, 2)),
        data_identity(spec, agreement),
        problem_sentences(agreed_problems(agreement)),
        {"agreement": agreement},
    )
    sites.setups = [setup | {"client": n} for n, setup in enumerate(site_setups(agreement, experiment.details()))]
    sites.max_reply_bytes = _max_reply_bytes(problem)
    federation = RemoteFederation(
        [Participant({}) for _ in sites.names],
        lambda round_: sites.wait_for(sites.everyone, at_least=len(sites.names)),
        sites.exchange,
        problem.task.n_counted_classes,
        RegressionReplyCheck(problem, counts),
    )
    run_regression(experiment, "", lambda: federation)


@dataclass(frozen=True)
class RegressionReplyCheck:
    """Raises for a reply that cannot be right. `counts` has the rows by site, split and class."""

    problem: RegressionProblem
    counts: Array

    def __call__(self, request: Request, reply: Reply, state: dict[str, ArrayTree]) -> None:
        counts = self.counts[request.client]
        if isinstance(request, Evaluate):
            check_scores(self.problem.task, reply.sums, counts, request.split, any_loss=True)
            return
        if state or not 0 <= reply.n_rows <= counts.sum():
            raise ValueError("its rows are out of range")
        update = flatten(reply.update)
        if request.round:
            require_like(update, flatten(protocol.empty_likelihoods(request.weights["coefficients"])))
            if not all(0 <= sums["rows"] <= reply.n_rows for sums in reply.update.values()):
                raise ValueError("it added up other rows than the site has")
            return
        require_like(update, flatten(protocol.empty_survey(self.problem.variables)))
        TypeAdapter(dict[str, list[str]]).validate_python(array_to_json(update[protocol.SPELLINGS]))
        if any(levels.min() < 0 or levels.sum() != reply.n_rows for levels in reply.update["levels"].values()):
            raise ValueError("it counted other rows than the site has")


def _max_reply_bytes(problem: RegressionProblem) -> int:
    """Return the size that no honest reply exceeds: that of the sums of a fit for each fold, of the widest design."""
    width = 1 + min(sum(max(len(variable.levels), 1) + 1 for variable in problem.variables), MOST_TERMS)
    return protocol.FOLDS * 8 * (width + 4) ** 2 + max_sums_bytes(problem.task) + _SPARE_BYTES
