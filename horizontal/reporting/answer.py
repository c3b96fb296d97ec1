"""The sentences that open the result of a run on tables: how good the model is, for a reader who is no statistician."""

import numpy as np

from ...shared.stats.patient_intervals import FEWEST_EVENTS
from ...shared.stats.proportions import auc_interval
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ...shared.tasks.registry import recorded_task
from ...shared.tasks.task import Task
from ..records.verdicts import BETTER, TOO_FEW, TRAINED_ALONE, UNCLEAR, WORSE

_MOST_NAMED = 5
_SOUND_SLOPES = (0.8, 1.25)
# A common rule asks for 100 patients with the outcome and 100 without, to judge calibration.
_EVENTS_FOR_CALIBRATION = 100


def answer(summary: Json, data: Json) -> list[str]:
    """Return the paragraphs that come before the table of scores, given a run's summary and its `data` record."""
    warnings = [f"Warning: {sentence}" for sentence in summary.get("warnings", [])]
    if not has_clinical_report(summary, data):
        return [*_own_comparison(summary), *warnings]
    task = recorded_task(data)
    paragraphs = [f"{_what_was_done(summary, data)} {_headline(summary, task)}"]
    if curve := single_curve(summary):
        paragraphs.append(" ".join([*_calibration(summary["test"], curve), *_threshold(curve)]))
    paragraphs += _range_over_sites(summary, task)
    return [*_own_comparison(summary), *filter(None, paragraphs), *warnings]


def has_clinical_report(summary: Json, data: Json) -> bool:
    """Say whether a run has one model of a table, and scores of the kind that this release records."""
    return "table" in data and "task" in data and "best_client" not in summary


def single_curve(summary: Json) -> Json | None:
    """Return the curves of the test rows, if the outcome is one yes or no."""
    curves = list(summary.get("curves", {}).get("labels", {}).values())
    return curves[0] if len(curves) == 1 else None


def simulated_sites(summary: Json) -> list[Json]:
    """Return the clients of a simulation that stand for sites. A real site's figures belong in its own report."""
    return [] if "sites" in summary["spec"] else [client for client in summary["clients"] if "site" in client]


def _own_comparison(summary: Json) -> list[str]:
    """Tell a real site whether the shared model serves it better than one that it trained alone."""
    comparison = summary.get("comparison")
    if not comparison:
        return []
    site = summary["site"]
    metric = METRICS[comparison["metric"]].label
    events = comparison["events"]
    rows = f"its {comparison['test_rows']:,} test rows"
    if events is not None:
        rows += f" ({events:,} {'event' if events == 1 else 'events'})"
    lacking = "rows" if events is None else "events"
    if events is not None and 2 * events > comparison["test_rows"]:
        lacking = "patients without the event"
    alone = "one trained on its rows alone"
    unclear = f"Site {site} has too few {lacking} to tell whether the shared model serves it better than {alone}."
    if not comparison["federated"]:
        return [f"{unclear} No {metric} can be computed from {rows}."]
    shared = f"On {rows}, the shared model's {metric} is {comparison['federated']['mean']:z.2f}"
    if not comparison[TRAINED_ALONE]:
        return [f"Site {site} could not train a model on its rows alone, to compare the shared one with. {shared}."]
    scores = f"{shared}, against {comparison[TRAINED_ALONE]['mean']:z.2f} alone"
    if comparison["verdict"] == TOO_FEW:
        return [f"{unclear} {scores}, but chance can explain even a large difference."]
    verdict = {
        BETTER: f"At site {site}, the shared model does better than {alone}.",
        WORSE: f"At site {site}, the shared model does worse than {alone}.",
        UNCLEAR: f"At site {site}, there is no clear difference between the shared model and {alone}.",
    }[comparison["verdict"]]
    gain = comparison["gain"]
    difference = f"difference {gain['mean']:+z.3f}, 95% interval {gain['low']:+z.3f} to {gain['high']:+z.3f}"
    return [f"{verdict} {scores} ({difference})."]


def predicted_outcome(data: Json) -> str:
    """Say what a model of a table predicts, as in 'whether "status" is "died"'."""
    label = f'"{data["table"]["label"]}"'
    classes = recorded_task(data).classes
    if len(classes) == 2:
        return f'whether {label} is "{classes[1]}"'
    return f"how soon {label} occurs" if "time" in data["table"] else label


def _what_was_done(summary: Json, data: Json) -> str:
    outcome = predicted_outcome(data)
    n_sites = len(data["table"]["sites"])
    where = f" from all {n_sites:,} sites" if n_sites > 1 else ""
    tested = data["rows"]["test"]
    cases = ""
    if curve := single_curve(summary):
        tested = curve["positives"] + curve["negatives"]
        cases = f", and {curve['positives']:,} of them had the outcome"
    return f"The model predicts {outcome}. To test it, {tested:,} rows{where} were kept out of training{cases}."


def _headline(summary: Json, task: Task) -> str:
    scores = summary["test"]
    score = scores.get(task.headline_metric)
    if score is None:
        return f"They are too few, or too alike, to give its {METRICS[task.headline_metric].label}."
    if task.headline_metric == "r2":
        error = np.format_float_positional(scores["mae"], precision=3, fractional=False, trim="-")
        explains = f"it explains {score:.0%} of the differences between patients"
        return (
            f"Its R² is {score:z.2f}: {explains if score > 0 else 'it does no better than predicting the mean'}. On "
            f"average a prediction is off by {error}."
        )
    if task.headline_metric == "c_index":
        return (
            f"Its C-index is {score:.2f}: of two patients at one site, it gives the higher risk to the one who has "
            f"the event first {score:.0%} of the time. Guessing gives 0.50."
        )
    name = "Its AUC"
    interval = ""
    verdict = "Guessing gives 0.50."
    if curve := single_curve(summary):
        low, high = auc_interval(score, curve["positives"], curve["negatives"])
        interval = f" (95% interval {low:.2f} to {high:.2f})"
        if low <= 0.5:
            verdict = "Guessing gives 0.50, so these rows do not show that the model is any better."
    else:
        name = f"Its mean AUC over the {'classes' if task.classes else 'labels'} that could be scored"
    return (
        f"{name} is {score:.2f}{interval}: of one patient with the outcome and one without, it gives the first the "
        f"higher risk {score:.0%} of the time. {verdict}"
    )


def _calibration(scores: Json, curve: Json) -> list[str]:
    """Say whether the predicted risks can be taken at their word."""
    groups = curve["calibration"]
    predicted = np.average(groups["predicted"], weights=groups["rows"])
    observed = np.average(groups["observed"], weights=groups["rows"])
    sentences = [f"The mean predicted risk is {predicted:.1%}, and the outcome occurred in {observed:.1%}."]
    slope = scores.get("calibration_slope")
    if slope is None:
        return sentences
    if slope < _SOUND_SLOPES[0]:
        verdict = "its high risks are too high and its low risks too low"
    elif slope > _SOUND_SLOPES[1]:
        verdict = "its risks stay too close to the average"
    else:
        verdict = "its risks are spread about as widely as they should be"
    stated = f"The calibration slope is {slope:.2f}, where 1 is ideal"
    if min(curve["positives"], curve["negatives"]) < _EVENTS_FOR_CALIBRATION:
        return [*sentences, f"{stated}. That suggests that {verdict}, but so few outcomes leave it uncertain."]
    return [*sentences, f"{stated}: {verdict}."]


def _threshold(curve: Json) -> list[str]:
    if "threshold" not in curve:
        return []
    return [
        f"Calling a patient positive from a risk of {curve['threshold']:.1%} finds {curve['sensitivity']:.0%} of those "
        f"with the outcome (sensitivity), and clears {curve['specificity']:.0%} of those without it (specificity)."
    ]


def _range_over_sites(summary: Json, task: Task) -> list[str]:
    key = f"test_{task.headline_metric}"
    sites = simulated_sites(summary)
    if len(sites) < 2:
        return []
    scored = sorted((site for site in sites if key in site and has_enough_rows(site)), key=lambda site: site[key])
    sentences = []
    if len(scored) > 1:
        sentences.append(
            f"Site by site, the {METRICS[task.headline_metric].label} runs from {scored[0][key]:z.2f} at "
            f"{scored[0]['site']} to {scored[-1][key]:z.2f} at {scored[-1]['site']}."
        )
    if small := [site["site"] for site in sites if not has_enough_rows(site)]:
        which = ", ".join(small) if len(small) <= _MOST_NAMED else f"{len(small):,} sites"
        lacking = "test rows with, or without, the outcome" if "test_positives" in sites[0] else "test rows"
        sentences.append(f"At {which}, there are too few {lacking} to say how well it does there.")
    sentences.append("To see whether each site does better than it would alone, run flkit horizontal study worth.")
    return [" ".join(sentences)]


def has_enough_rows(client: Json) -> bool:
    """Say whether a site has enough test rows, with the outcome and without, for its score to mean something."""
    positives = client.get("test_positives", client["test_rows"] / 2)
    return bool(min(positives, client["test_rows"] - positives) >= FEWEST_EVENTS)
