"""The summary of an exact model's run: its coefficients, its held-out scores, and what bears on both."""

from ...shared.storage.run_folder import Json, RunFolder, record_name
from ...shared.tasks.metrics import MetricSums, pooled
from ...shared.wording import first_few
from ..records.assessment import assessment
from ..regression.design import Design
from ..regression.diagnoses import fit_warnings
from ..regression.estimates import coefficient_entries
from ..regression.families import COX, LOGISTIC
from .fitting import RegressionFits
from .problem import RegressionProblem
from .survey import Survey

_LARGEST_SHARE_LEFT_OUT = 0.1


def fit_entries(survey: Survey, design: Design, fits: RegressionFits, ridge: float, labelled_rows: int) -> Json:
    """Return the summary's `coefficients`, and in `regression` how they were fitted."""
    family = survey.problem.family
    references = {
        variable.name: design.level_name(number, int(design.references[number]))
        for number, variable in enumerate(design.variables)
        if variable.levels and len(design.columns_of(number))
    }
    regression = {
        "clients": sum(rows > 0 for rows in survey.rows_by_site),
        "rows": survey.rows,
        "incomplete_rows": labelled_rows - survey.rows,
        "missing": dict(sorted(survey.missing.items(), key=lambda item: -item[1])),
        "references": references,
        "ridge": ridge,
    }
    if family in (LOGISTIC, COX):
        regression["events"] = round(float(fits.reported.sums.outcomes))
    return {
        "coefficients": coefficient_entries(family, design, fits.reported),
        "regression": regression,
        "parameters": design.width,
    }


def score_entries(problem: RegressionProblem, validation: list[MetricSums], test: list[MetricSums]) -> Json:
    """Return the summary's held-out scores and curves, given each site's sums."""
    pooled_validation = pooled(validation, problem.task.n_counted_classes)
    pooled_test = pooled(test, problem.task.n_counted_classes)
    return {"validation": pooled_validation.scores(), **assessment(problem.task, pooled_validation, pooled_test)}


def round_entries(folder: RunFolder, rounds: int) -> Json:
    """Return what the summary says of the rounds, from their records."""
    records = [folder.read_json(record_name(round_)) for round_ in range(rounds + 1)]
    history = [record["round"] for record in records]
    return {
        "rounds_run": rounds,
        "bytes": {way: sum(row[f"bytes_{way}"] for row in history) for way in ("up", "down")},
        "seconds": sum(record["seconds"] for record in records),
        "history": history,
    }


def regression_warnings(
    survey: Survey, design: Design, fits: RegressionFits, regression: Json, together: str | None
) -> list[str]:
    """Return a sentence for each reason to take care. `together` says which rows belong to one patient, if any do."""
    warnings = []
    left_out = regression["incomplete_rows"] / (regression["incomplete_rows"] + survey.rows)
    lost_sites = [site for site, rows in zip(survey.problem.sites, survey.rows_by_site, strict=True) if not rows]
    if left_out > _LARGEST_SHARE_LEFT_OUT or lost_sites:
        among = f", among them all rows of {first_few(lost_sites)}" if lost_sites else ""
        warnings.append(
            f"Missing values keep {left_out:.0%} of the rows out of the fit{among}. Column "
            f'"{survey.most_missing}" lacks the most. Leave it out with --drop, or pass --missing indicator.'
        )
    if survey.fractional_labels:
        warnings.append(
            f"The label is not a count: in {survey.fractional_labels:,} of the {survey.rows:,} rows fitted it is no "
            "whole number. The rate ratios still compare means, but the intervals and p-values assume a count's "
            "variance and change with the label's unit, so do not rely on them. For an amount, use --model linear."
        )
    if idle := [own.name for number, own in enumerate(design.variables) if not len(design.columns_of(number))]:
        warnings.append(f"No coefficient for {first_few(idle)}, as the rows fitted all have one category there.")
    if together:
        warnings.append(f"Rows {together} are not independent, as the intervals assume, so those may be too narrow.")
    warnings += fit_warnings(survey.problem.family, design, fits.reported, penalized=bool(regression["ridge"]))
    if fits.scoring_was_penalized:
        warnings.append(
            "Without the held-out rows some coefficients have no estimate, so the fits that score those rows have a "
            "weak ridge penalty. The reported coefficients are not affected."
        )
    return warnings
