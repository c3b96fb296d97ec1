"""The worth study's answer, in sentences and in one table."""

from ....shared.stats.patient_intervals import FEWEST_EVENTS
from ....shared.storage.run_folder import Json
from ....shared.tasks.metrics import METRICS
from ...records.verdicts import BETTER, TOO_FEW, UNCLEAR, WORSE
from .estimates import LEFT_OUT
from .learner import LOCAL

ALL_SITES = "all sites"
MODEL_NAMES = {LOCAL: "alone", "federated": "federated", "fine_tuned": "fine-tuned", "pooled": "pooled"}
BASE_RATES = (
    "The figure for all sites also ranks patients of different sites, so it rewards a site's own model for knowing how "
    "common the outcome is there."
)
_MOST_SITES_DESCRIBED = 8
_MEANINGS = {
    "auc": "The AUC is the chance that a patient with the outcome gets a higher risk than one without; guessing gives "
    "0.5.",
    "r2": "R² is the share of the differences between patients that a model explains; predicting the mean gives 0.",
    "c_index": "The C-index is the chance that, of two patients at one site, the one who has the event first gets the "
    "higher risk; guessing gives 0.5.",
}
_COMPARED = {BETTER: "better than", WORSE: "worse than", UNCLEAR: "neither clearly better nor clearly worse than"}


def answer(worth: Json) -> list[str]:
    """Return the paragraphs that open the result: on all sites together, on each, and on the alternatives."""
    metric = METRICS[worth["metric"]].label
    paragraphs = [
        " ".join(_overall(worth, metric)),
        *_each_site(worth["sites"], metric),
        " ".join(_alternatives(worth)),
        " ".join(_left_out(worth)),
    ]
    return list(filter(None, paragraphs))


def score_cells(worth: Json) -> list[list[str]]:
    """Return the overview's table: each site's score under each model, and what federating gains."""
    has_events = worth["overall"]["events"] is not None
    lines = [["site", "rows", *["events"] * has_events, *MODEL_NAMES.values(), "gain"]]
    for name, entry in entries(worth):
        sizes = [f"{entry[key]:,}" for key in ("rows", "events") if entry[key] is not None]
        scores = ["" if entry[model]["mean"] is None else f"{entry[model]['mean']:z.3f}" for model in MODEL_NAMES]
        gain = entry["gain"]
        if gain["verdict"] == TOO_FEW:
            lines.append([name, *sizes, *scores, "too few"])
        else:
            lines.append([name, *sizes, *scores, f"{gain['mean']:+z.3f}±{gain['high'] - gain['mean']:.3f}"])
    return lines


def legend(worth: Json) -> str:
    """Return the sentences that say how to read the overview's table."""
    return (
        f"Scores are the {METRICS[worth['metric']].label} on patients that a model had not learned from, and the gain "
        f"is federated minus alone, with its 95% interval. {_MEANINGS[worth['metric']]}"
    )


def entries(worth: Json) -> list[tuple[str, Json]]:
    """Return each site's name and estimates, and then those of all sites together."""
    within = [("within sites", worth["within_sites"])] if "within_sites" in worth else []
    return [*worth["sites"].items(), (ALL_SITES, worth["overall"]), *within]


def with_interval(estimate: Json, sign: str = "") -> str:
    """Format an estimate as "0.812 (0.771 to 0.847)". `sign` is "+" for a difference."""
    if estimate["mean"] is None:
        return ""
    mean, low, high = (f"{estimate[key]:{sign}z.3f}" for key in ("mean", "low", "high"))
    return f"{mean} ({low} to {high})"


def _overall(worth: Json, metric: str) -> list[str]:
    overall = worth["overall"]
    if overall["verdict"] == TOO_FEW:
        return [f"Even together, the sites have {_too_few(overall)} to tell whether federating is worth it."]
    sentences = [
        f"Over all {overall['rows']:,} rows of the {len(worth['sites']):,} sites, the federated model did "
        f"{_COMPARED[overall['verdict']]} each site's own: {_scores(overall, metric)}."
    ]
    within = worth.get("within_sites")
    if within and within["verdict"] not in (overall["verdict"], TOO_FEW):
        sentences.append(
            f"{BASE_RATES} Among patients of the same site, the federated model did {_COMPARED[within['verdict']]} the "
            f"site's own: {_scores(within, metric)}."
        )
    return sentences


def _each_site(sites: Json, metric: str) -> list[str]:
    if len(sites) <= _MOST_SITES_DESCRIBED:
        return [_one_site(name, entry, metric) for name, entry in sites.items()]
    verdicts = [entry["verdict"] for entry in sites.values()]
    return [
        f"Sites that gain by federating: {verdicts.count(BETTER):,}. Sites that do better alone: "
        f"{verdicts.count(WORSE):,}. With no clear difference: {verdicts.count(UNCLEAR):,}. With too few events to "
        f"tell: {verdicts.count(TOO_FEW):,}."
    ]


def _one_site(name: str, entry: Json, metric: str) -> str:
    if entry["verdict"] == TOO_FEW:
        return f"Site {name} has {_too_few(entry)} to tell whether it gains."
    verdict = {BETTER: "gains by federating", WORSE: "does better alone", UNCLEAR: "shows no clear difference"}
    return f"Site {name} {verdict[entry['verdict']]}: {_scores(entry, metric)}."


def _alternatives(worth: Json) -> list[str]:
    """Say what pooling and fine-tuning would add."""
    overall = worth["overall"]
    if overall["verdict"] == TOO_FEW:
        return []
    pooling = overall["pooling_gain"]
    if pooling["low"] == pooling["high"] == 0:
        sentences = ["Pooling all rows in one place gave the same result as federating."]
    else:
        compared = _COMPARED[pooling["verdict"]]
        sentences = [f"Pooling all rows in one place did {compared} federating ({_difference(pooling)})."]
    helped = _sites_where(worth, "fine_tuning_gain", BETTER)
    harmed = _sites_where(worth, "fine_tuning_gain", WORSE)
    effects = [f"{verb} {sites}" for verb, sites in (("helped", helped), ("harmed", harmed)) if sites]
    effect = " and ".join(effects) or "made no clear difference at any site"
    sentences.append(f"Fine-tuning the federated model on a site's own rows {effect}.")
    return sentences


def _left_out(worth: Json) -> list[str]:
    """Say how the model does at a site that it has never seen, or why that is not known."""
    overall = worth["overall"]
    if LEFT_OUT not in overall:
        return [worth.get("left_out_note", "")]
    if overall["verdict"] == TOO_FEW:
        return []
    better = _sites_where(worth, "left_out_gain", BETTER)
    worse = _sites_where(worth, "left_out_gain", WORSE)
    clauses = [f"{verdict} at {sites}" for verdict, sites in ((BETTER, better), (WORSE, worse)) if sites]
    outcome = " and ".join(clauses) or "neither clearly better nor clearly worse at any single site"
    sentences = [f"Against a site's own model, one trained only at the other sites did {outcome}."]
    if overall["left_out_gain"]["verdict"] != TOO_FEW:
        sentences.append(f"Over all sites together, it did {_against_own(overall['left_out_gain'])}.")
    within = worth.get("within_sites")
    if within and within["left_out_gain"]["verdict"] != TOO_FEW:
        sentences.append(
            f"{BASE_RATES} Among patients of the same site, it did {_against_own(within['left_out_gain'])}."
        )
    return sentences


def _against_own(difference: Json) -> str:
    return f"{_COMPARED[difference['verdict']]} the sites' own ({_difference(difference)})"


def _sites_where(worth: Json, difference: str, verdict: str) -> str:
    names = [name for name, entry in worth["sites"].items() if entry[difference]["verdict"] == verdict]
    return ", ".join(names) if len(names) <= _MOST_SITES_DESCRIBED else f"{len(names):,} sites"


def _scores(entry: Json, metric: str) -> str:
    scores = f"{metric} {entry['federated']['mean']:z.3f} federated and {entry[LOCAL]['mean']:z.3f} alone"
    return f"{scores} ({_difference(entry['gain'])})"


def _difference(estimate: Json) -> str:
    return f"difference {estimate['mean']:+z.3f}, 95% interval {estimate['low']:+z.3f} to {estimate['high']:+z.3f}"


def _too_few(entry: Json) -> str:
    """Say what is lacking, as in "too few events (7 in 400 rows)"."""
    events = entry["events"]
    rows = entry["rows"]
    if events is None:
        return f"too few patients, or too little variety in their labels ({rows:,} rows),"
    if rows - events < min(events, FEWEST_EVENTS):
        return f"too few patients without the event ({rows - events:,} in {rows:,} rows)"
    return f"too few events ({events:,} in {rows:,} rows)"
