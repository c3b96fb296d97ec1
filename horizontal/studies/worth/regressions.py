"""Fitting the worth study's regression models, for which a federation gives exactly the pooled fit."""

from collections.abc import Sequence

import numpy as np

from ....datasets.dataset import Dataset
from ....datasets.partitioning.partitions import partition
from ....datasets.splits import SplitRows
from ....shared.arrays import Array, Rows
from ....shared.errors import InputError
from ....shared.storage.run_folder import without_defaults
from ...exact.problem import RegressionProblem
from ...identity import added_option_defaults, run_identity
from ...regression.array_fit import ArrayFit, NoFitError, fit_arrays
from ...regression.families import LOGISTIC, Family
from ...spec import Spec
from .learner import LOCAL, ModelLearner

# These are divided by the rows of a fit. For log odds, they are normal priors on the standardized slopes: one with a
# standard deviation of 1 around zero, and one of 0.25 around the federated fit.
_PENALTY = 1.0
_FINE_TUNING_PENALTY = 16.0


class RegressionLearner(ModelLearner):
    """Fits logistic, linear, Poisson or Cox regression. No round is selected, so validation rows are trained on too.

    Every fit has a ridge penalty, since a fold of one site is often separated or collinear where the whole is not.
    """

    def __init__(self, spec: Spec, family: Family, data: Dataset) -> None:
        _check_options(spec)
        self._problem = RegressionProblem.of(spec.model_dump(), data.record({}))
        self._problem.check_labels(data.labels)
        partitioned = partition(data, spec)
        self.spec = spec
        self.clients = partitioned.rows
        identity = run_identity(spec, data.fingerprint, partitioned.counts, {})
        self.identity = without_defaults(identity, added_option_defaults(spec))
        self._least_ridge = float(spec.ridge)
        self._family = family
        self._data = data

    def test_outputs(self, sites: Sequence[SplitRows], seed: int) -> dict[str, Array]:
        federated = self._fit(sites)
        fits_by_model = {
            LOCAL: [self._fit([site]) for site in sites],
            "federated": [federated] * len(sites),
            "fine_tuned": [self._fit([site], around=federated) for site in sites],
        }
        outputs = {
            model: np.concatenate([self._outputs(fit, site["test"]) for fit, site in zip(fits, sites, strict=True)])
            for model, fits in fits_by_model.items()
        }
        return outputs | {"pooled": outputs["federated"]}

    def outputs_elsewhere(self, sites: Sequence[SplitRows], rows: Rows, seed: int) -> Array:
        return self._outputs(self._fit(sites), rows)

    def _fit(self, sites: Sequence[SplitRows], around: ArrayFit | None = None) -> ArrayFit:
        data = self._data
        by_site = [np.union1d(site["train"], site["validation"]) for site in sites]
        n_rows = sum(map(len, by_site))
        ridge = max(self._least_ridge, (_FINE_TUNING_PENALTY if around else _PENALTY) / n_rows)
        try:
            return fit_arrays(self._family.name, [(data.x[rows], data.labels[rows]) for rows in by_site], ridge, around)
        except NoFitError:
            # Rows that all have the same outcome say nothing of the slopes. Half a row is given the other outcome.
            outcomes = sum(data.labels[rows].sum() for rows in by_site) + 0.5
            rate = outcomes / (n_rows + 1 - outcomes) if self._family is LOGISTIC else outcomes / n_rows
            return around or ArrayFit(float(np.log(rate)), np.zeros(data.x.shape[1]))

    def _outputs(self, fit: ArrayFit, rows: Rows) -> Array:
        """Return what a network would give for the same predictions."""
        return self._problem.task_outputs(fit.linear_predictor(self._data.x[rows]))


def _check_options(spec: Spec) -> None:
    if spec.ridge == "auto":
        raise InputError("The worth study does not choose a penalty in each fold. Give --ridge a number, such as 0.1.")
    if spec.site_intercepts:
        raise InputError("The worth study fits one intercept for all sites. Leave out --site-intercepts.")
    if "missing" in spec.model_fields_set and spec.missing == "drop":
        raise InputError("The worth study scores the rows with missing values too. Leave out --missing.")
