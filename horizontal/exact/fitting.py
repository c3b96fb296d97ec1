"""The server's half of an exact model: the fit on all rows, the fits that score held-out rows, and their penalty."""

from dataclasses import dataclass

import numpy as np

from ...shared.arrays import Array
from ..regression.design import Design
from ..regression.diagnoses import NoFitError, no_fit_error
from ..regression.newton import Fit, NewtonSearch, NoFit
from .pooling import PooledSites
from .protocol import DEVELOPMENT, EVERY_ROW, TRAINING, WITHOUT_FOLD
from .survey import Survey

_RIDGE_GRID = [float(f"{10 ** (exponent / 2):.1g}") for exponent in range(2, -9, -1)]  # 10, 3, 1, ... 0.0001.
_WORSE_RIDGES = 2  # The search ends after this many penalties that are no better than an earlier one.


@dataclass(frozen=True)
class RegressionFits:
    """A run's fits.

    Attributes:
        reported: The fit on every row.
        scoring: The coefficients that score each held-out split, from the rows of the splits before it.
        scoring_was_penalized: Whether those needed a penalty that `reported` did not.
    """

    reported: Fit
    scoring: dict[str, Array]
    scoring_was_penalized: bool


@dataclass(frozen=True)
class RegressionFitter:
    """Runs Newton's method over the sites. Several fits share their rounds, of which each gets `most_rounds`."""

    sites: PooledSites
    survey: Survey
    design: Design
    most_rounds: int

    def fit(self, ridge: float) -> RegressionFits:
        """Fit the model under this penalty, or raise a `NoFitError` that names the columns at fault."""
        zeros = np.zeros(self.design.width)
        outcomes = self._search(dict.fromkeys((EVERY_ROW, TRAINING, DEVELOPMENT), zeros), self._penalties(ridge))
        reported = self._required(outcomes[EVERY_ROW])
        # Fewer rows can be separated where all rows are not, and that is no reason to withhold the coefficients.
        failed = [subset for subset, outcome in outcomes.items() if isinstance(outcome, NoFit)]
        outcomes |= self._search(dict.fromkeys(failed, zeros), self._penalties(ridge, weak=True))
        scoring = {
            "validation": self._required(outcomes[TRAINING]).coefficients,
            "test": self._required(outcomes[DEVELOPMENT]).coefficients,
        }
        return RegressionFits(reported, scoring, bool(failed))

    def choose_ridge(self) -> float:
        """Return the penalty with the best cross-validated likelihood on the training and validation rows.

        A fold's score is the likelihood of all these rows less that of the rows fitted. For a Cox model this keeps
        the risk sets whole, and for the others it is simply the likelihood of the fold.
        """
        starts = dict.fromkeys(WITHOUT_FOLD, np.zeros(self.design.width))
        scores: dict[float, float] = {}
        for ridge in _RIDGE_GRID:
            outcomes = self._search(starts, self._penalties(ridge, weak=True))
            if any(isinstance(own, NoFit) and own.reason == "no contrast" for own in outcomes.values()):
                raise NoFitError("There are too few events to choose a penalty. Give --ridge a number, such as 0.1.")
            fits = {subset: self._required(outcome) for subset, outcome in outcomes.items()}
            starts = {subset: fit.coefficients for subset, fit in fits.items()}
            whole = self.sites.likelihoods(self.design, [(DEVELOPMENT, own) for own in starts.values()])
            fitted = sum(float(fit.sums.log_likelihood) for fit in fits.values())
            scores[ridge] = sum(float(sums.log_likelihood) for sums in whole) - fitted
            best = max(scores, key=scores.__getitem__)
            if len(scores) - list(scores).index(best) > _WORSE_RIDGES:
                break
        return best

    @property
    def _site_columns(self) -> list[int]:
        return self.design.columns_of(0).tolist() if self.survey.problem.site_intercepts else []

    def _penalties(self, ridge: float, *, weak: bool = False) -> Array:
        """Return each coefficient's penalty. Intercepts have none, unless `weak` gives all but the first a little."""
        penalties = np.full(self.design.width, float(ridge))
        penalties[self._site_columns] = 0
        if weak:
            penalties[penalties == 0] = 1 / self.survey.rows  # A standard normal prior on standardized coefficients.
        penalties[: int(self.design.has_intercept)] = 0
        return penalties

    def _search(self, starts: dict[int, Array], penalties: Array) -> dict[int, Fit | NoFit]:
        """Fit each subset of the rows from its start."""
        family = self.survey.problem.family
        searches = {subset: NewtonSearch(family, own, penalties, self.most_rounds) for subset, own in starts.items()}
        outcomes: dict[int, Fit | NoFit] = {}
        while searches and not isinstance(outcomes.get(EVERY_ROW), NoFit):
            all_sums = self.sites.likelihoods(self.design, [(subset, own.proposal) for subset, own in searches.items()])
            for (subset, search), sums in zip(list(searches.items()), all_sums, strict=True):
                search.advance(sums)
                if search.outcome:
                    outcomes[subset] = search.outcome
                    del searches[subset]
        return outcomes

    def _required(self, outcome: Fit | NoFit) -> Fit:
        if isinstance(outcome, NoFit):
            raise no_fit_error(self.survey.problem.family, self.design, outcome, self._site_columns)
        return outcome
