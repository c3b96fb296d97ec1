"""What to tell the user about a regression that has no fit, or whose fit needs care. Messages name the columns."""

from collections.abc import Iterable

import numpy as np

from ...shared.errors import InputError
from ...shared.wording import first_few
from .design import NUMBER, OTHER, Design
from .families import COX, LOGISTIC, POISSON, Family
from .newton import Fit, NoFit

_RIDGE_CURE = "pass --ridge auto to keep every column under a penalty"
_LARGEST_VARIANCE_INFLATION = 100
_LARGEST_DISPERSION = 1.5
_FEWEST_EVENTS_PER_COEFFICIENT = 5


class NoFitError(InputError):
    """The rows have no fit. With a ridge penalty that is so only if they lack events, or have nothing else."""


def no_fit_error(family: Family, design: Design, failure: NoFit, unpenalized: Iterable[int] = ()) -> NoFitError:
    """Return the error for a model that has no fit. `unpenalized` are the sites' intercepts among the columns."""
    if failure.reason == "too few rows":
        return NoFitError(
            f"There are no more rows than the model's {design.width} coefficients. Leave out columns with --drop, or "
            f"{_RIDGE_CURE}."
        )
    if failure.reason == "no contrast":
        lack = "are all of one class" if family is LOGISTIC else "have no event"
        return NoFitError(f"The rows to fit {lack}, so there is nothing to estimate. Add rows, or check --label.")
    if failure.reason == "collinear":
        return NoFitError(
            f"{_collinearity(family, design, failure)} Leave out such columns with --drop, or {_RIDGE_CURE}."
        )
    columns = _without_intercept(design, failure.columns) or list(failure.columns)
    names = _quoted(design, columns)
    if failure.reason == "not converged":
        return NoFitError(
            f"The fit has not converged within --rounds. Its largest effect is that of {_quoted(design, columns[:1])}, "
            f"which may separate the outcomes. Raise --rounds, leave that column out with --drop, or {_RIDGE_CURE}."
        )
    if set(columns) <= set(unpenalized):
        return NoFitError(
            f"Separation by {names}: a site has only one outcome, so its own intercept is infinite. Leave out "
            "--site-intercepts, or that site."
        )
    hint = ""
    if f'={OTHER}"' in names:
        hint = f" {OTHER} stands for a column's rarest values: correct any that are misspelt, or empty their cells."
    return NoFitError(
        f"Separation by {names}: the outcome of some rows follows with certainty, as in a category without events, so "
        f"the best coefficient is infinite. Leave out such a column with --drop, merge rare categories, or "
        f"{_RIDGE_CURE}.{hint}"
    )


def fit_warnings(family: Family, design: Design, fit: Fit, *, penalized: bool) -> list[str]:
    """Return a sentence for each reason to doubt the intervals of a fit."""
    warnings = []
    dispersion = float(fit.sums.squared_residuals) / fit.residual_degrees
    if family is POISSON and dispersion > _LARGEST_DISPERSION:
        warnings.append(
            f"The counts vary {dispersion:,.1f} times as much as a Poisson model assumes, so its intervals are too "
            f"narrow. Multiply the standard errors by {dispersion**0.5:,.2f} for those of a quasi-Poisson model."
        )
    if penalized:
        return warnings
    if inflated := _nearly_collinear(design, fit):
        warnings.append(
            f"Nearly collinear: {_quoted(design, inflated)}. The other columns explain over 99% of each, so their "
            "separate coefficients are uncertain. Keep only one of them, with --drop."
        )
    events = float(fit.sums.outcomes)
    if family is LOGISTIC:
        events = min(events, float(fit.sums.rows) - events)
    slopes = len(design.term_variables)
    if family in (LOGISTIC, COX) and events < _FEWEST_EVENTS_PER_COEFFICIENT * slopes:
        warnings.append(
            f"There are only {events:,.0f} events for {slopes:,} coefficients, so estimates tend to be too large. "
            "Use fewer columns, or --ridge auto."
        )
    return warnings


def _collinearity(family: Family, design: Design, failure: NoFit) -> str:
    first, *others = failure.columns
    if partners := _without_intercept(design, failure.partners):
        cause = f"follows exactly from {_quoted(design, partners)}"
    else:
        cause = "is constant within each site" if family is COX else "is constant in the rows to fit"
    more = f" Likewise, the other columns determine {_quoted(design, others)}." if others else ""
    return f"Collinear columns: {_quoted(design, [first])} {cause}, so its own effect cannot be estimated.{more}"


def _nearly_collinear(design: Design, fit: Fit) -> list[int]:
    """Return the columns of numbers whose variance the other columns inflate beyond reason."""
    information = fit.sums.information
    if design.has_intercept:
        information = information[1:, 1:] - np.outer(information[0, 1:], information[0, 1:]) / information[0, 0]
    inflation = np.diag(information) * np.diag(np.linalg.inv(information))
    terms = np.flatnonzero((inflation > _LARGEST_VARIANCE_INFLATION) & (design.term_levels == NUMBER))
    return [int(design.has_intercept) + int(term) for term in terms]


def _without_intercept(design: Design, columns: Iterable[int]) -> list[int]:
    return [column for column in columns if column or not design.has_intercept]


def _quoted(design: Design, columns: list[int]) -> str:
    names = design.names()
    return first_few([f'"{names[column]}"' for column in columns])
