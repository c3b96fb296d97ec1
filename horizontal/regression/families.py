"""The regression models that `--model` can name."""

from dataclasses import dataclass
from typing import Literal

from .likelihoods import CoxLikelihood, Likelihood, LinearLikelihood, LogisticLikelihood, PoissonLikelihood


@dataclass(frozen=True)
class Family:
    """A kind of regression model.

    Attributes:
        name: What `--model` calls it.
        title: What a sentence calls it.
        task: The `--task` that it implies.
        likelihood: Its log-likelihood.
        ratio: What the exponential of a coefficient is called, where it means something.
    """

    name: str
    title: str
    task: Literal["classification", "regression", "survival"]
    likelihood: type[Likelihood]
    ratio: str | None

    @property
    def has_intercept(self) -> bool:
        return self.likelihood.has_intercept


LOGISTIC = Family("logistic", "logistic regression", "classification", LogisticLikelihood, "odds ratio")
LINEAR = Family("linear", "linear regression", "regression", LinearLikelihood, None)
POISSON = Family("poisson", "Poisson regression", "regression", PoissonLikelihood, "rate ratio")
COX = Family("cox", "Cox regression", "survival", CoxLikelihood, "hazard ratio")
FAMILIES = {family.name: family for family in (LOGISTIC, LINEAR, POISSON, COX)}


def family_of(model: object) -> Family | None:
    """Return the regression model that a `--model` option names, if it names one."""
    return FAMILIES.get(model) if isinstance(model, str) else None
