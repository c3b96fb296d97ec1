"""A site's half of an exact model. Simulated and real sites both use it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ...datasets.dataset import SPLITS
from ...shared import seeds
from ...shared.arrays import Array, ArrayTree, Rows, Weights, sha256
from ...shared.storage.formats import json_to_array
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Reply, Request
from ..regression.array_fit import fit_arrays
from ..regression.design import MISSING
from ..regression.families import POISSON
from ..regression.likelihoods import Likelihood
from . import protocol
from .problem import RegressionProblem


class RegressionSite:
    """Answers the server's requests with sums over one site's rows.

    Args:
        problem: The run's regression.
        client: The site's number.
        frame: A table that holds the site's rows.
        labels: The label of each row of `frame`, as the task takes it.
        rows: The site's rows of `frame` in each split.
        seed: The run's seed.
    """

    def __init__(
        self,
        problem: RegressionProblem,
        client: int,
        frame: pd.DataFrame,
        labels: Array,
        rows: Mapping[str, Rows],
        seed: int,
    ) -> None:
        own_rows = np.concatenate([rows[split] for split in SPLITS])
        own_frame = frame.take(own_rows)
        self._problem = problem
        self._client = client
        self._seed = seed
        self._labels = labels[own_rows]
        problem.check_labels(self._labels)
        self._split_of_row = np.repeat(np.arange(len(SPLITS)), [len(rows[split]) for split in SPLITS])
        self._values = problem.values(own_frame, client)
        self._spellings = problem.features.spellings(own_frame.iloc[: len(rows["train"])])
        self._is_fitted = np.ones(len(own_rows), bool)
        for variable, values in zip(problem.variables, self._values, strict=True):
            if not variable.keeps_missing:
                self._is_fitted &= ~np.isnan(values)
        self._design_digest = ""
        self._matrix = np.empty((0, 0))
        self._likelihoods: dict[int, Likelihood] = {}

    def answer(self, request: Request) -> Reply:
        """Return the sums that a request asks for."""
        if isinstance(request, Evaluate):
            return Reply(request.client, self.metric_sums(request.weights, request.split))
        update = self._likelihood_sums(request.weights, request.extras["subsets"]) if request.round else self._survey()
        no_scores = MetricSums(self._problem.task.n_counted_classes)
        return Reply(request.client, no_scores, update, n_rows=int(self._is_fitted.sum()))

    def outputs(self, weights: Weights, split: str) -> Array:
        """Return the task's outputs for every row of a split, also for those with missing values, as `predict` does."""
        self._use_design(weights)
        return self._problem.task_outputs((self._matrix @ weights["coefficients"])[self._is_in_split(split)])

    def labels(self, split: str) -> Array:
        return self._labels[self._is_in_split(split)]

    def metric_sums(self, weights: Weights, split: str) -> MetricSums:
        task = self._problem.task
        return task.metric_sums(self.outputs(weights, split), task.targets(self.labels(split)))

    def fit_alone(self, weights: Weights, subset: int, ridge: float) -> Weights:
        """Fit the design of `weights` to this site's rows alone, or raise a `NoFitError`.

        One site's rows are often separated, or constant in a column, so there is always at least a weak penalty.
        """
        self._use_design(weights)
        family = self._problem.family
        rows = self._is_fitted & self._is_in(subset)
        site = (self._matrix[rows, int(family.has_intercept) :], self._labels[rows])
        fit = fit_arrays(family.name, [site], max(ridge, 1 / max(int(rows.sum()), 1)))
        return weights | {"coefficients": np.append([fit.intercept] if family.has_intercept else [], fit.slopes)}

    def _survey(self) -> ArrayTree:
        survey = protocol.empty_survey(self._problem.variables)
        for number, (variable, values) in enumerate(zip(self._problem.variables, self._values, strict=True)):
            codes = variable.codes(values)
            counts = survey["levels"][str(number)]
            counts += np.bincount(codes[self._is_fitted] % len(counts), minlength=len(counts))
            survey["missing"][number] = np.count_nonzero(codes == MISSING)
        if self._problem.family is POISSON:
            survey["fractional_labels"] += np.count_nonzero(self._labels[self._is_fitted] % 1)
        return survey | {protocol.SPELLINGS: json_to_array(self._spellings)}

    def _likelihood_sums(self, weights: Weights, subsets: Array) -> ArrayTree:
        self._use_design(weights)
        update = {}
        for number, (subset, coefficients) in enumerate(zip(subsets.tolist(), weights["coefficients"], strict=True)):
            if subset not in self._likelihoods:
                rows = np.flatnonzero(self._is_fitted & self._is_in(subset))
                self._likelihoods[subset] = self._problem.family.likelihood(self._matrix, self._labels, rows)
            update[str(number)] = self._likelihoods[subset].sums(coefficients).to_arrays()
        return update

    def _use_design(self, weights: Weights) -> None:
        """Build the design matrix, unless it is that of the request before."""
        design = self._problem.design(weights)
        digest = sha256(design.to_arrays())
        if digest != self._design_digest:
            self._matrix = design.matrix(self._values)
            self._likelihoods = {}
            self._design_digest = digest

    def _is_in_split(self, split: str) -> Array:
        return np.asarray(self._split_of_row == SPLITS.index(split))

    def _is_in(self, subset: int) -> Array:
        if subset not in protocol.WITHOUT_FOLD:
            last_split = {protocol.TRAINING: "train", protocol.DEVELOPMENT: "validation", protocol.EVERY_ROW: "test"}
            return self._split_of_row <= SPLITS.index(last_split[subset])
        # Rows go to the folds in turn, in the order of their outcomes, so that each fold has its share of the events.
        is_in = self._is_fitted & self._is_in(protocol.DEVELOPMENT)
        shuffled = seeds.rng(self._seed, "ridge folds", self._client).permutation(np.flatnonzero(is_in))
        outcomes = self._labels[shuffled, -1] if self._labels.ndim > 1 else self._labels[shuffled]
        first = (protocol.WITHOUT_FOLD.index(subset) + self._client) % protocol.FOLDS
        is_in[shuffled[np.argsort(-outcomes, kind="stable")][first :: protocol.FOLDS]] = False
        return is_in
