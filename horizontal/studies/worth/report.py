"""The sections of the worth study's report, which follow its answer."""

from functools import partial

import pandas as pd

from ....shared.reporting.report import Chart, Section, settings
from ....shared.stats.patient_intervals import FEWEST_EVENTS
from ....shared.storage.run_folder import Json
from ....shared.tasks.metrics import METRICS
from ...records.verdicts import FEWEST_PATIENTS, TOO_FEW, UNCLEAR
from ...regression.families import family_of
from ...reporting import curves
from ...reporting.populations import population_sections
from .answer import BASE_RATES, MODEL_NAMES, entries, with_interval
from .estimates import DIFFERENCES, LEFT_OUT
from .learner import FINE_TUNING_ROUNDS, LOCAL

_MOST_SITES_DRAWN = 40
_NAMES = MODEL_NAMES | {LEFT_OUT: "trained elsewhere"}


def sections(summary: Json, manifest: Json) -> list[Section]:
    """Return the sections on the patients, the curves, the gains, the model at a new site, and the method."""
    worth = summary["worth"]
    return [
        *population_sections(manifest["data"]),
        *_curve_sections(summary["curves"], manifest["data"]["table"]),
        _gain_section(worth),
        *_left_out_sections(worth),
        _score_section(worth),
        Section("How this was measured", _method(worth, manifest)),
        Section("Options", "Those of the federation.", table=settings(manifest["spec"]), folded=True),
    ]


def estimate_table(worth: Json) -> pd.DataFrame:
    """Return a table with one row for each site and each of its scores and differences."""
    return pd.DataFrame(
        {"site": name, "estimate": key, **entry[key]}
        for name, entry in entries(worth)
        for key in (*_NAMES, *DIFFERENCES)
        if key in entry
    )


def _curve_sections(by_model: Json, table: Json) -> list[Section]:
    """Draw the models side by side. With several labels or risk groups, there is room only for the federated one."""
    if not by_model:
        return []
    named = {MODEL_NAMES[model]: own for model, own in by_model.items()}
    if named["pooled"] == named["federated"]:
        del named["pooled"]
    federated = named["federated"]
    text = "These show the patients of all sites together, in the first repeat of the cross-validation."
    if "kaplan_meier" in federated:
        caption = (
            "Kaplan–Meier curves of the patients in each third of the risk that the federated model predicted. The "
            "further apart they lie, the better the model separates patients."
        )
        draw = partial(curves.kaplan_meier, federated["kaplan_meier"], table["time"])
        charts = [Chart("kaplan-meier", draw, (7.0, 4.8), caption)]
    elif "calibration" in federated:
        charts = [curves.amount_chart({name: own["calibration"] for name, own in named.items()}, table["label"])]
    elif len(federated["labels"]) == 1:
        charts = curves.risk_charts({name: next(iter(own["labels"].values())) for name, own in named.items()})
        text += " An AUC here can differ a little from that in the tables, which is a mean over the repeats."
    else:
        charts = curves.risk_charts(federated["labels"])
        text += " The model is the federated one."
    return [Section("How well the models predict", text, charts)] if charts else []


def _gain_section(worth: Json) -> Section:
    metric = METRICS[worth["metric"]].label
    text = (
        f"Each figure is a difference in {metric} between two models on the same patients, with its 95% interval. "
        "It is marked as better or worse if the interval excludes zero. An interval that includes zero does not show "
        "that there is no gain: its upper end says how large the gain could still be. The intervals are not widened "
        "for the number of comparisons, so up to one in twenty can miss the truth."
    )
    gains: dict[str, Json] = {
        name: {} if entry["verdict"] == TOO_FEW else entry["gain"] for name, entry in entries(worth)
    }
    drawn = dict(list(gains.items())[-_MOST_SITES_DRAWN:])
    xlabel = f"{metric}, federated minus alone"
    draw = partial(curves.scores_by_site, drawn, xlabel=xlabel, reference=0, number_format="+z.3f")
    caption = "The gain from federating. To the right of the dashed line, the federated model did better."
    chart = Chart("gains", draw, (7.0, 1.2 + 0.42 * len(drawn)), caption)
    table = pd.DataFrame(
        {"site": name} | {_title(key): _judged(entry[key]) for key in ("gain", "fine_tuning_gain", "pooling_gain")}
        for name, entry in entries(worth)
    )
    return Section("What each site gains", text, [chart], table)


def _left_out_sections(worth: Json) -> list[Section]:
    if LEFT_OUT not in worth["overall"]:
        return []
    text = (
        "Each site was left out in turn, and all its patients were scored by a federation of the others. That is what "
        f"a hospital can expect that takes the model without taking part. Scores are the "
        f"{METRICS[worth['metric']].label}, with 95% intervals."
    )
    if "within_sites" in worth:
        text += f' {BASE_RATES} "Within sites" ranks only patients of the same site.'
    table = pd.DataFrame(
        {"site": name}
        | {_NAMES[model]: with_interval(entry[model]) for model in (LEFT_OUT, LOCAL)}
        | {_title("left_out_gain"): _judged(entry["left_out_gain"])}
        for name, entry in entries(worth)
    )
    return [Section("How the model travels", text, table=table)]


def _score_section(worth: Json) -> Section:
    text = f"The {METRICS[worth['metric']].label} of each model, with its 95% interval."
    if "within_sites" in worth:
        text += ' "All sites" ranks the patients of all sites together, and "within sites" only those of the same site.'
    table = pd.DataFrame(
        {"site": name} | {title: with_interval(entry[model]) for model, title in MODEL_NAMES.items()}
        for name, entry in entries(worth)
    )
    return Section("All scores", text, table=table)


def _method(worth: Json, manifest: Json) -> str:
    folds = manifest["folds"]
    if family := family_of(manifest["spec"]["model"]):
        training = (
            f"The model is {family.title}, with a light ridge penalty. A missing value counts as the mean, and has a "
            "term that marks it. Federating gives exactly the pooled fit. "
            "Fine-tuning fits a site's own rows, with a penalty that holds the slopes near the federated ones."
        )
    else:
        training = (
            f"The federation trains with {manifest['strategy']}. A seventh of the training rows is set aside to choose "
            f"the round. In fine-tuning, each site trains the federated model for up to {FINE_TUNING_ROUNDS} more "
            "rounds on its own rows."
        )
    return (
        f"Each site's patients were divided into {folds} folds. Each fold in turn was scored by models that were "
        f"trained on the other folds: of that site alone, of all sites as a federation, and of all sites pooled in one "
        f"place. This was done {manifest['repeats']} times, with new folds. A model trained on all rows would do a "
        f"little better, most of all at a small site alone.\n\n{training}\n\n"
        "The intervals allow for which patients happened to be sampled, both for testing and for training. A site "
        f"gets a verdict only if it has at least {FEWEST_EVENTS} patients with the outcome and as many without, or "
        f"{FEWEST_PATIENTS} patients where the label is a number."
    )


def _title(difference: str) -> str:
    first, second = DIFFERENCES[difference]
    return f"{_NAMES[first]} − {_NAMES[second]}"


def _judged(difference: Json) -> str:
    if difference["verdict"] == TOO_FEW:
        return "too few to tell"
    estimate = with_interval(difference, "+")
    return estimate if difference["verdict"] == UNCLEAR else f"{estimate}, {difference['verdict']}"
