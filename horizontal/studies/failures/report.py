"""What the terminal and the page say of participant failures."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from ....shared.reporting.overview import Overview
from ....shared.reporting.report import Chart, Section
from ....shared.storage.run_folder import Json
from . import charts, effects, risk, verdicts
from .effects import SCORES, percent
from .settings import WINDOWS, Setting

if TYPE_CHECKING:
    from ..result import Study

_MOST_CLASSES = 4
_MOST_PRINTED = 20
_NOT_PRINTED = ["main holder of", "macro F1 lost at once", "seeds"]
_PROTOCOL = (
    "Participant 0 is there in two rounds alone: the first two (start), two in the middle, or the last two (end). "
    "Scores are in points, at the round that a run reports, on the validation rows of all participants unless they "
    "say otherwise. ± is the standard deviation over seeds, and a line is their mean."
)


def overview(study: "Study", settings: list[Setting]) -> Overview:
    found = [sentence for setting in settings for sentence in _sentences(setting)]
    if study.manifest["analysis"] == "risk":
        table = _joined(settings, _risk_table).head(_MOST_PRINTED).drop(columns=_NOT_PRINTED, errors="ignore")
        return study.framed(Section("", "", table=table).cells if len(table) else [[""]], found)
    rows = study.summary["findings"]
    cells = [["finding", "", "effect", "verdict"]]
    for place, row in enumerate(rows):
        first = not place or rows[place - 1]["finding"] != row["finding"]
        cells.append([f"{row['finding']}. {row['claim']}" * first, row["setting"], _effect(row), _verdict(row)])
    notes = ["* Descriptive: one seed, or no spread."] * any(row["descriptive"] for row in rows)
    if unjudged := sorted(set(range(1, len(verdicts.FINDINGS) + 1)) - {row["finding"] for row in rows}):
        notes.append(f"No finished runs can judge finding{'s' * (len(unjudged) > 1)} {', '.join(map(str, unjudged))}.")
    return study.framed(cells, notes + found)


def sections(study: "Study", settings: list[Setting]) -> list[Section]:
    started = [setting for setting in settings if setting.scenario("start")]
    left = [setting for setting in settings if len(risk.leavers(setting)) > 1]
    grown = [setting for setting in settings if len(effects.by_size(setting)) > 1]
    timed = [setting for setting in settings if _windows(setting)]
    helped = [setting for setting in started if setting.scenario("start", remedy=True)]
    consortium = [
        Section(
            "Risk",
            f"What each participant brings, and the points lost if it leaves after round {risk.EARLY}: at once, in "
            "the next round, and by the last. Its Shapley value is its share of the accuracy gained until it leaves. "
            f"A main holder has {risk.MOST:.0%} of a class.",
            _charts("leavers", left, charts.leavers),
            _joined(settings, _risk_table),
        ),
        Section("Shapley values", "A column a participant.", [], _joined(settings, risk.shapley_table), level=2),
    ]
    paper = [
        Section("Verdicts", f"{_PROTOCOL}\n\n{verdicts.METHOD}", [], _verdict_table(study.summary["findings"])),
        Section(
            "What the evaluation hides",
            "Participant 0 leaves after round 2. Those present score only their own rows; the loss that they see is "
            "against their own score in the run with no failure. Finding 1, and the paper's Figures 1 and 2.",
            _scored("evaluation", started, charts.evaluation),
            _joined(started, effects.evaluation_table),
        ),
        Section(
            "The corrected estimate",
            "The mean absolute error against the score of all, in points, over the rounds without participant 0.",
            table=_joined(timed, effects.errors),
            level=2,
        ),
        Section(
            "More participants",
            "Participant 0 leaves after round 2. Cover is the share of its rows for which the others have a row of "
            "the same class. Findings 3 and 4, and the paper's Figures 5 and 6.",
            _scored("sizes", grown, charts.sizes),
            _joined(grown, effects.size_table),
        ),
        Section(
            "Timing",
            "Finding 5, and the paper's Figures 7 and 8. The change is in macro F1, against no failure.",
            _charts("timing", timed, lambda setting, ax: charts.timing(setting, _windows(setting), ax)),
            _joined(timed, effects.scenario_table),
        ),
    ]
    remedy = Section(
        "Less forgetting",
        "Participant 0 leaves after round 2, and the others train on with and without --remedy.",
        _charts("remedy", helped, lambda setting, ax: charts.timing(setting, ["start", "start, with remedy"], ax)),
        _joined(helped, _remedy_table),
    )
    found = consortium if study.manifest["analysis"] == "risk" else [*paper[:3], *consortium, *paper[3:]]
    rows = Section("Who holds what", "Training rows, in the first seed.", _charts("rows", settings, charts.holdings))
    return [s for s in (*found, remedy) if s.table is not None and len(s.table)] + [rows] * bool(settings)


def _sentences(setting: Setting) -> list[str]:
    said = []
    table = risk.table(setting)
    errors = effects.errors(setting)
    if len(table) and table["macro_f1_loss"].count() > 1:
        worst = table.nlargest(1, "macro_f1_loss").iloc[0]
        who = f"site {worst['site']}" if "site" in worst else f"participant {worst['participant']}"
        cost = f"The leaving of {who} costs most: {100 * worst['macro_f1_loss']:.1f} points of macro F1"
        cost = cost if worst["macro_f1_loss"] > 0 else "No participant's leaving lowered macro F1"
        said.append(f"{cost}{', in one seed' * bool(worst['seeds'] == 1)}.")
    if len(errors):
        row = errors.iloc[0]
        said.append(
            f"Without participant 0, macro F1 is off by {row['those present']:.1f} points at those present, and by "
            f"{row['estimate']:.1f} in flkit's estimate."
        )
    gained, lost = effects.won_back(setting)
    if len(gained):
        share = f", {gained.mean() / lost.mean():.0%} of the {100 * lost.mean():.1f} lost" if lost.min() > 0 else ""
        said.append(f"The remedy changes macro F1 by {percent(gained, '+')}{share}.")
    return [f"{setting.name}: " * bool(setting.name) + " ".join(said)] * bool(said)


def _effect(row: Json) -> str:
    interval = "" if row["descriptive"] else f" [{100 * row['low']:+.1f}, {100 * row['high']:+.1f}]"
    return f"{100 * row['effect']:+.1f}{interval}"


def _verdict(row: Json) -> str:
    return str(row["verdict"] + "*" * row["descriptive"])


def _verdict_table(rows: list[Json]) -> pd.DataFrame:
    return pd.DataFrame(
        {"finding": row["finding"], "setting": _unbroken(row["setting"]), "seeds": row["seeds"]}
        | {"effect": _effect(row), "Holm's p": row["p_holm"], "verdict": _verdict(row), "the effect is": row["measure"]}
        for row in rows
    )


def _risk_table(setting: Setting) -> pd.DataFrame:
    def named(classes: list[str]) -> str:
        more = len(classes) - _MOST_CLASSES
        return ", ".join(classes[:_MOST_CLASSES]) + f" and {more} more" * (more > 0)

    return pd.DataFrame(
        {
            **{key: row[key] for key in ("participant", "site") if key in row},
            "rows": row["rows"],
            "Shapley value": percent(pd.Series([row["shapley"]]), "+"),
            "only holder of": named(row["only_holder_of"]),
            "main holder of": named(row["main_holder_of"]),
            "macro F1 lost at once": percent(pd.Series([row["immediate_macro_f1_loss"]])),
            "macro F1 lost": percent(pd.Series([row["macro_f1_loss"]])),
            "test accuracy lost": percent(pd.Series([row["test_accuracy_loss"]])),
            "seeds": row["seeds"],
        }
        for row in risk.table(setting).to_dict("records")
    )


def _remedy_table(setting: Setting) -> pd.DataFrame:
    pairs = {name: effects.won_back(setting, f"{score}_all") for score, name in SCORES.items()}
    return pd.DataFrame(
        {"score": name, "seeds": len(lost), "lost": percent(lost), "won back": percent(gained, "+")}
        | {"share": f"{gained.mean() / lost.mean():.0%}" if lost.min() > 0 else ""}
        for name, (gained, lost) in pairs.items()
    )


def _windows(setting: Setting) -> list[str]:
    return [window for window in WINDOWS if setting.scenario(window)]


def _joined(settings: list[Setting], table: Callable[[Setting], pd.DataFrame]) -> pd.DataFrame:
    """One table for all settings, which names them where they have names."""
    rows = [{"setting": _unbroken(s.name)} | row for s in settings for row in table(s).to_dict("records")]
    return pd.DataFrame(rows).drop(columns=[] if any(s.name for s in settings) else "setting", errors="ignore")


def _unbroken(name: str) -> str:
    return name.replace(" ", "\u00a0", 1)


def _charts(name: str, settings: list[Setting], draw: Callable[[Setting, Axes], Axes]) -> list[Chart]:
    return [Chart(f"{name}-{number}", partial(draw, setting)) for number, setting in enumerate(settings, start=1)]


def _scored(name: str, settings: list[Setting], draw: Callable[[Setting, str, Axes], Axes]) -> list[Chart]:
    return [
        Chart(f"{name}-{score}-{number}", partial(draw, setting, score))
        for score in SCORES
        for number, setting in enumerate(settings, start=1)
    ]
