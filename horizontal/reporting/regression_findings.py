"""The overview of an exact model's run: its table of effects, and the sentences that say how they were found."""

import math

from ...datasets.reporting.notes import event_findings, table_findings
from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ...shared.wording import first_few
from ..regression.families import COX, FAMILIES, LINEAR, LOGISTIC, Family
from .answer import answer


def regression_overview(summary: Json, data: Json) -> Overview:
    """Return the overview, given the run's summary and its manifest's description of the data."""
    family = FAMILIES[summary["spec"]["model"]]
    cells = [["", family.ratio or "coefficient", "95% interval", "p"]]
    for name, entry in summary["coefficients"].items():
        if name != "intercept" or not family.ratio:
            cells.append([name, *effect_text(family, entry), p_text(entry["p"])])
    findings = [
        *event_findings(data),
        _how_to_read(family, summary, data),
        _how_fitted(family, summary),
        _missing_values(summary),
        *_penalty(summary),
        _scores(summary),
        *table_findings(data["table"] | {"sites": []}, []),  # With sites it tells of a scaling that is undone here.
    ]
    title = f'{family.title[0].upper()}{family.title[1:]} of "{data["table"]["label"]}" on {data["name"]}'
    return Overview(title, cells, findings, answer(summary, data))


def effect_keys(family: Family) -> tuple[str, str, str]:
    """Return the keys of a coefficient's entry that give its effect and that effect's interval."""
    return ("ratio", "ratio_low", "ratio_high") if family.ratio else ("estimate", "low", "high")


def effect_text(family: Family, entry: Json) -> tuple[str, str]:
    """Write an effect and its interval, with enough digits to tell the interval's ends apart."""
    keys = effect_keys(family)
    if keys[0] not in entry:
        return "", "too large to give"
    middle, low, high = (entry[key] for key in keys)
    relative_width = (high - low) / abs(middle) if middle and high > low else 1
    digits = min(max(3, 2 - math.floor(math.log10(min(relative_width, 1)))), 8)
    texts = [_number(value, digits) for value in (middle, low, high)]
    return texts[0], f"{texts[1]} to {texts[2]}"


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _number(value: float, digits: int) -> str:
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:z.{digits}g}"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def _how_to_read(family: Family, summary: Json, data: Json) -> str:
    regression = summary["regression"]
    label = data["table"]["label"]
    if family is LINEAR:
        meaning = f'A coefficient is what one more unit of a column adds to "{label}"'
    else:
        quantity = {
            LOGISTIC: f'the odds that "{label}" is "{data["classes"][-1]}"',
            COX: f'the hazard of "{label}"',
        }.get(family, f'the expected count of "{label}"')
        meaning = f"Each {family.ratio} is the factor by which one more unit of a column multiplies {quantity}"
    sentence = f"{meaning}, with the other columns held fixed."
    if references := [f"{column}={level}" for column, level in regression["references"].items()]:
        sentence += f" Categories are compared with {first_few(references)}; --reference chooses others."
    if any(name.endswith("=(other)") for name in summary["coefficients"]):
        sentence += " Categories that are too rare for any site to name are taken together, as (other)."
    return sentence


def _how_fitted(family: Family, summary: Json) -> str:
    regression = summary["regression"]
    events = f", with {regression['events']:,} events" if "events" in regression else ""
    clients = regression["clients"]
    where = (
        f" at {clients:,} {'clients' if summary['spec']['partition'] != 'sites' else 'sites'}" if clients > 1 else ""
    )
    sentence = (
        f"The coefficients are the pooled fit of {regression['rows']:,} rows{where}{events}, found in "
        f"{summary['rounds_run']} rounds."
    )
    if family is COX:
        strata = "Each site has its own baseline hazard, and tied" if clients > 1 else "Tied"
        sentence += f" {strata} events are handled by Efron's method."
    return sentence


def _missing_values(summary: Json) -> str:
    regression = summary["regression"]
    if not regression["missing"]:
        return "No value is missing."
    counts = first_few([f"{column} ({rows:,})" for column, rows in regression["missing"].items()])
    sentences = [f"Values are missing in {counts}."]
    if regression["incomplete_rows"]:
        sentences.append(
            f"The fit leaves out the {regression['incomplete_rows']:,} incomplete rows (complete-case analysis); "
            "--missing indicator keeps them. In scores and predictions, a missing value counts as its column's average."
        )
        sites = sorted((own["fitted_rows"], own["site"]) for own in summary["clients"] if "site" in own)
        if sites:
            sentences.append(f"Rows fitted: {first_few([f'{rows:,} at {site}' for rows, site in sites])}.")
    if any(name.endswith("=(missing)") for name in summary["coefficients"]):
        sentences.append(
            "A term COLUMN=(missing) compares the rows that lack the column with those at its mean or its reference."
        )
    return " ".join(sentences)


def _penalty(summary: Json) -> list[str]:
    ridge = summary["regression"]["ridge"]
    if not ridge:
        return []
    chosen = ", chosen by cross-validation without the test rows," if summary["spec"]["ridge"] == "auto" else ""
    return [
        f"A ridge penalty of {ridge:g}{chosen} draws the coefficients towards no effect, so their intervals and "
        "p-values are only approximate."
    ]


def _scores(summary: Json) -> str:
    scores = [
        f"{metric.label} {summary['test'][name]:z.4g}" for name, metric in METRICS.items() if name in summary["test"]
    ]
    return f"Test scores, from a fit without the test rows: {', '.join(scores)}."
