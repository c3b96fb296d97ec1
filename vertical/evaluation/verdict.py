"""The verdict of a comparison in words: is federating better than going alone?

It is judged on AUC, which needs no threshold, or on R², at the 5% level after Holm's correction for the number of
parties. What a deployment gives comes first, because privacy protection can cost more than federating gains.
"""

from typing import Literal

from ...shared.storage.run_folder import Json
from ...shared.tasks.scores import CHANCE
from ..spec import PRIVATE, SPLIT
from ..wording import METRIC_TITLES, join_words
from .gains import GAINS_KEYS, compute_gains, headline_metric, holder_without_columns, judged_models

_SIGNIFICANCE = 0.05
_DEPLOYMENT = f"a real deployment ({PRIVATE})"

# "lower" and "unclear" are both within the noise. A single split, with no test, is only "above" or "below".
_Finding = Literal["worse", "below", "lower", "better", "above", "unclear"]
# In the order of a sentence, which gives the bad news first.
_CLAUSES: dict[_Finding, str] = {
    "worse": "is worse than {parties}",
    "below": "scores below {parties}",
    "lower": "scores below {parties}, though within the noise",
    "better": "beats {parties}",
    "above": "scores above {parties}",
    "unclear": "shows no detectable difference from {parties}",
}


def with_verdict(summary: Json, records: list[Json]) -> Json:
    """Return the summary with its gains and its verdict."""
    summary = summary | compute_gains(summary, records)
    return summary | {"verdict": verdict(summary)}


def verdict(summary: Json) -> str:
    """Say how split learning compares with going alone, with privacy protection and without."""
    holder = holder_without_columns(summary)
    if holder:
        sentences = _against_chance(summary, holder)
    elif summary.get("label_holder") in summary["columns"]:
        sentences = _against_label_holder(summary, summary["label_holder"])
    else:
        sentences = _against_parties(summary, list(summary["columns"]))
    if "p" not in summary["gains_over_chance"][SPLIT]:
        sentences.append("One split is descriptive only.")
    return " ".join(sentences)


def _against_label_holder(summary: Json, holder: str) -> list[str]:
    """Return the verdict where one party has the labels, and so is the only one that could train alone."""
    sentences = _against_parties(summary, [holder])
    if others := [party for party in summary["columns"] if party != holder]:
        model = judged_models(summary)[0]
        subject = "a deployment" if model == PRIVATE else "split learning"
        clauses = _party_clauses(summary, model, others, wording="the columns of {} alone")
        sentences.append(f"No other party has labels to train on. For reference, {subject} {clauses}.")
    return sentences


def _against_parties(summary: Json, parties: list[str]) -> list[str]:
    title = METRIC_TITLES[headline_metric(summary)]
    unprotected = _party_clauses(summary, SPLIT, parties)
    if PRIVATE not in summary["models"]:
        return [f"In {title}, split learning {unprotected}."]
    protected = _party_clauses(summary, PRIVATE, parties)
    return [
        f"In {title}, {_DEPLOYMENT} reaches {_score(summary, PRIVATE)} and {protected}.",
        f"Without privacy protection, split learning reaches {_score(summary, SPLIT)} and {unprotected}.",
    ]


def _against_chance(summary: Json, holder: str) -> list[str]:
    """Return the verdict for a label holder with no columns, whose only alternative to federating is to guess."""
    metric = headline_metric(summary)
    settings = {PRIVATE: f"in {_DEPLOYMENT}", SPLIT: "without privacy protection"}
    models = judged_models(summary)
    outcomes = []
    for model in models:
        beats_chance = _finding(summary["gains_over_chance"][model]) in ("better", "above")
        doubt = "" if beats_chance else " (not clearly better)"
        outcomes.append(f"to {_score(summary, model)}{doubt} {settings[model]}")
    sentences = [
        f"In {METRIC_TITLES[metric]}, {holder}, which has the labels but no columns, goes from {CHANCE[metric]:g} "
        f"(chance) {', and '.join(outcomes)}."
    ]
    # A tie with a party that has no labels is no reason against federating, so only clear results are told.
    clauses = _party_clauses(summary, models[0], list(summary["columns"]), only=("worse", "better"))
    if clauses:
        subject = "a deployment" if models[0] == PRIVATE else "split learning"
        sentences.append(f"Compared with handing the true labels to a single party, {subject} {clauses}.")
    return sentences


def _party_clauses(
    summary: Json,
    model: str,
    compared: list[str],
    only: tuple[_Finding, ...] = tuple(_CLAUSES),
    wording: str = "{} alone",
) -> str:
    """Return a model's findings as in "is worse than lab alone (0.906), and beats clinic alone"."""
    metric = headline_metric(summary)
    gains = {party: by_metric[metric] for party, by_metric in summary[GAINS_KEYS[model]].items()}
    clauses = []
    lost_to_correction = False
    for finding, clause in _CLAUSES.items():
        parties = [party for party, gain in gains.items() if party in compared and _finding(gain) == finding]
        if not parties or finding not in only:
            continue
        names = wording.format(join_words(parties))
        if finding in ("worse", "below", "lower"):
            names += f" ({join_words(_score(summary, party) for party in parties)})"
        if finding in ("lower", "unclear"):
            lost_to_correction |= any(gains[party].get("p", 1) < _SIGNIFICANCE for party in parties)
        clauses.append(clause.format(parties=names))
    correction = f", once corrected for {len(gains)} comparisons" if lost_to_correction else ""
    return ", and ".join(clauses) + correction


def _finding(gain: Json) -> _Finding:
    if gain["mean"] == 0:
        return "unclear"
    if "p_holm" not in gain:
        return "above" if gain["mean"] > 0 else "below"
    if gain["p_holm"] < _SIGNIFICANCE:
        return "better" if gain["mean"] > 0 else "worse"
    # A loss too small to show in three decimals is a tie.
    return "lower" if round(gain["mean"], 3) < 0 else "unclear"


def _score(summary: Json, model: str) -> str:
    return f"{summary['models'][model][headline_metric(summary)]['mean']:z.3f}"
