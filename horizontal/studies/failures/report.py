"""The overview and the report of the failures and risk analyses."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ....shared.reporting.report import Chart, Section
from ....shared.storage.run_folder import Json
from ..records import HorizontalStudyRecords
from . import charts, effects, risk, verdicts
from .effects import PAPER_METRICS, WITH_REMEDY, format_points
from .settings import WINDOWS, FailureSetting

_MAX_CLASSES_NAMED = 4
_MAX_OVERVIEW_ROWS = 20
_REPORT_ONLY_COLUMNS = ["main holder of", "macro F1 lost at once", "seeds"]
_PROTOCOL = (
    "Participant 0 is there in two rounds alone: the first two (start), two in the middle, or the last two (end). "
    "Scores are in points, at the round that a run reports, on the validation rows of all participants unless they "
    "say otherwise. ± is the standard deviation over seeds, and a line is their mean."
)


def overview(study: HorizontalStudyRecords, settings: list[FailureSetting]) -> tuple[list[list[str]], list[str]]:
    """Return the overview's table, of risks or of verdicts, and its findings."""
    findings = list(filter(None, map(_summarize, settings)))
    if study.analysis == "risk":
        risks = _combined_table(settings, _risk_table).head(_MAX_OVERVIEW_ROWS)
        risks = risks.drop(columns=_REPORT_ONLY_COLUMNS, errors="ignore")
        return Section("", "", table=risks).cells if len(risks) else [[""]], findings

    rows = study.summary["findings"]
    table = [["finding", "", "effect", "verdict"]]
    judged = set()
    for row in rows:
        claim = "" if row["finding"] in judged else f"{row['finding']}. {row['claim']}"
        table.append([claim, row["setting"], _format_effect(row), _format_verdict(row)])
        judged.add(row["finding"])

    notes = []
    if any(row["descriptive"] for row in rows):
        notes.append("* Descriptive: one seed, or no spread.")
    unjudged = [str(number) for number in range(1, len(verdicts.FINDINGS) + 1) if number not in judged]
    if unjudged:
        noun = "findings" if len(unjudged) > 1 else "finding"
        notes.append(f"No finished runs can judge {noun} {', '.join(unjudged)}.")
    return table, notes + findings


def sections(study: HorizontalStudyRecords, settings: list[FailureSetting]) -> list[Section]:
    """Return the report's sections, without those for which no run has finished."""
    if study.analysis == "risk":
        candidates = _risk_sections(settings)
    else:
        verdict_table = _verdict_table(study.summary["findings"])
        candidates = [
            Section("Verdicts", f"{_PROTOCOL}\n\n{verdicts.METHOD}", table=verdict_table),
            *_evaluation_sections(settings),
            *_risk_sections(settings),
            _size_section(settings),
            _timing_section(settings),
        ]
    candidates.append(_remedy_section(settings))
    result = [section for section in candidates if section.table is not None and len(section.table)]
    if settings:
        counts = _chart_per_setting("rows", settings, charts.class_counts)
        result.append(Section("Who holds what", "Training rows, in the first seed.", counts))
    return result


def _risk_sections(settings: list[FailureSetting]) -> list[Section]:
    with_departures = [setting for setting in settings if len(risk.departures(setting)) > 1]
    text = (
        f"What each participant brings, and the points lost if it leaves after round {risk.ROUNDS_BEFORE_LEAVING}: "
        "at once, in the next round, and by the last. Its Shapley value is its share of the accuracy gained until it "
        f"leaves. A main holder has {risk.MAIN_HOLDER_SHARE:.0%} of a class."
    )
    curves = _chart_per_setting("leavers", with_departures, charts.departures)
    shapley_table = _combined_table(settings, risk.shapley_table)
    return [
        Section("Risk", text, curves, _combined_table(settings, _risk_table)),
        Section("Shapley values", "One column per participant.", table=shapley_table, level=2),
    ]


def _evaluation_sections(settings: list[FailureSetting]) -> list[Section]:
    with_departure = [setting for setting in settings if setting.scenario("start")]
    return [
        Section(
            "What the evaluation hides",
            "Participant 0 leaves after round 2. Those present score only their own rows; the loss that they see is "
            "against their own score in the run with no failure. Finding 1, and the paper's Figures 1 and 2.",
            _chart_per_metric("evaluation", with_departure, charts.evaluation),
            _combined_table(with_departure, effects.evaluation_table),
        ),
        Section(
            "The corrected estimate",
            "The mean absolute error against the score of all, in points, over the rounds without participant 0.",
            table=_combined_table(settings, effects.error_table),
            level=2,
        ),
    ]


def _size_section(settings: list[FailureSetting]) -> Section:
    with_sizes = [setting for setting in settings if len(effects.departures_by_size(setting)) > 1]
    return Section(
        "More participants",
        "Participant 0 leaves after round 2. Cover is the share of its rows for which the others have a row of "
        "the same class. Findings 3 and 4, and the paper's Figures 5 and 6.",
        _chart_per_metric("sizes", with_sizes, charts.sizes),
        _combined_table(with_sizes, effects.size_table),
    )


def _timing_section(settings: list[FailureSetting]) -> Section:
    with_windows = [setting for setting in settings if _finished_windows(setting)]

    def draw(setting: FailureSetting, ax: Axes) -> Axes:
        return charts.timing(setting, _finished_windows(setting), ax)

    return Section(
        "Timing",
        "Finding 5, and the paper's Figures 7 and 8. The change is in macro F1, against no failure.",
        _chart_per_setting("timing", with_windows, draw),
        _combined_table(with_windows, effects.scenario_table),
    )


def _remedy_section(settings: list[FailureSetting]) -> Section:
    names = ["start", WITH_REMEDY]
    with_remedy = [setting for setting in settings if effects.scenarios(setting).keys() >= set(names)]
    return Section(
        "Less forgetting",
        "Participant 0 leaves after round 2, and the others train on with and without --remedy.",
        _chart_per_setting("remedy", with_remedy, lambda setting, ax: charts.timing(setting, names, ax)),
        _combined_table(with_remedy, _remedy_table),
    )


def _summarize(setting: FailureSetting) -> str:
    """Sum a setting up in a few sentences: its costliest departure, the evaluation's error, and the remedy."""
    sentences = []
    risks = risk.risk_table(setting)
    if len(risks) and risks["macro_f1_loss"].count() > 1:
        worst = risks.nlargest(1, "macro_f1_loss").iloc[0]
        if worst["macro_f1_loss"] > 0:
            who = f"site {worst['site']}" if "site" in worst else f"participant {worst['participant']}"
            cost = f"The leaving of {who} costs most: {100 * worst['macro_f1_loss']:.1f} points of macro F1"
        else:
            cost = "No participant's leaving lowered macro F1"
        sentences.append(f"{cost}, in one seed." if worst["seeds"] == 1 else f"{cost}.")

    errors = effects.error_table(setting)
    if len(errors):
        macro_f1 = errors.iloc[0]
        sentences.append(
            f"Without participant 0, macro F1 is off by {macro_f1['those present']:.1f} points at those present, and "
            f"by {macro_f1['estimate']:.1f} in flkit's estimate."
        )

    gained, lost = effects.remedy_gain(setting)
    if len(gained):
        share = f", {gained.mean() / lost.mean():.0%} of the {100 * lost.mean():.1f} lost" if lost.min() > 0 else ""
        sentences.append(f"The remedy changes macro F1 by {format_points(gained, '+')}{share}.")

    text = " ".join(sentences)
    return f"{setting.name}: {text}" if setting.name and text else text


def _format_effect(row: Json) -> str:
    interval = "" if row["descriptive"] else f" [{100 * row['low']:+.1f}, {100 * row['high']:+.1f}]"
    return f"{100 * row['effect']:+.1f}{interval}"


def _format_verdict(row: Json) -> str:
    return f"{row['verdict']}*" if row["descriptive"] else str(row["verdict"])


def _format_classes(classes: list[str]) -> str:
    named = ", ".join(classes[:_MAX_CLASSES_NAMED])
    others = len(classes) - _MAX_CLASSES_NAMED
    return f"{named} and {others} more" if others > 0 else named


def _verdict_table(rows: list[Json]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "finding": row["finding"],
            "setting": _non_breaking(row["setting"]),
            "seeds": row["seeds"],
            "effect": _format_effect(row),
            "Holm's p": row["p_holm"],
            "verdict": _format_verdict(row),
            "the effect is": row["measure"],
        }
        for row in rows
    )


def _risk_table(setting: FailureSetting) -> pd.DataFrame:
    """Return the risk table as the report shows it."""
    return pd.DataFrame(
        {
            **{key: row[key] for key in ("participant", "site") if key in row},
            "rows": row["rows"],
            "Shapley value": format_points(pd.Series([row["shapley"]]), "+"),
            "only holder of": _format_classes(row["only_holder_of"]),
            "main holder of": _format_classes(row["main_holder_of"]),
            "macro F1 lost at once": format_points(pd.Series([row["immediate_macro_f1_loss"]])),
            "macro F1 lost": format_points(pd.Series([row["macro_f1_loss"]])),
            "test accuracy lost": format_points(pd.Series([row["test_accuracy_loss"]])),
            "seeds": row["seeds"],
        }
        for row in risk.risk_table(setting).to_dict("records")
    )


def _remedy_table(setting: FailureSetting) -> pd.DataFrame:
    """Return a table of how much of the loss in each metric the remedy wins back."""
    rows = []
    for metric, label in PAPER_METRICS.items():
        gained, lost = effects.remedy_gain(setting, f"{metric}_all")
        share = f"{gained.mean() / lost.mean():.0%}" if lost.min() > 0 else ""
        rows.append((label, len(lost), format_points(lost), format_points(gained, "+"), share))
    return pd.DataFrame(rows, columns=["score", "seeds", "lost", "won back", "share"])


def _finished_windows(setting: FailureSetting) -> list[str]:
    return [window for window in WINDOWS if setting.scenario(window)]


def _combined_table(settings: list[FailureSetting], table_of: Callable[[FailureSetting], pd.DataFrame]) -> pd.DataFrame:
    """Stack the settings' tables, with a column for the setting if they have names."""
    have_names = any(setting.name for setting in settings)
    rows = []
    for setting in settings:
        name = {"setting": _non_breaking(setting.name)} if have_names else {}
        rows += [name | row for row in table_of(setting).to_dict("records")]
    return pd.DataFrame(rows)


def _non_breaking(name: str) -> str:
    """Keep a name's first two words on one line in a narrow column."""
    return name.replace(" ", "\u00a0", 1)


def _chart_per_setting(
    name: str, settings: list[FailureSetting], draw: Callable[[FailureSetting, Axes], Axes]
) -> list[Chart]:
    return [Chart(f"{name}-{number}", partial(draw, setting)) for number, setting in enumerate(settings, start=1)]


def _chart_per_metric(
    name: str, settings: list[FailureSetting], draw: Callable[[FailureSetting, str, Axes], Axes]
) -> list[Chart]:
    return [
        Chart(f"{name}-{metric}-{number}", partial(draw, setting, metric))
        for metric in PAPER_METRICS
        for number, setting in enumerate(settings, start=1)
    ]
