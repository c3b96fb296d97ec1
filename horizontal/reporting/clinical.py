"""The sections of a report on tables that a clinician reads: the patients, the curves, each site, and the terms.

They need only a run's summary and its `data` record, and so suit every kind of model.
"""

from functools import partial

import pandas as pd

from ...shared.reporting.report import Chart, Section
from ...shared.stats.proportions import auc_interval
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ...shared.tasks.registry import recorded_task
from ...shared.tasks.task import Task
from .answer import has_clinical_report, has_enough_rows, simulated_sites
from .curves import charts_of_curves, scores_by_site
from .own_site import comparison_sections
from .populations import population_sections

_MOST_SITES_DRAWN = 30
_SPLITS = (
    "The training rows teach the model. The validation rows choose among its versions, and set any threshold. The "
    "test rows are looked at once, at the end, and give the scores to quote."
)
_TERMS = {
    "auc": "The area under the ROC curve: how often a patient with the outcome gets a higher risk than one without. "
    "0.5 is guessing, and 1 is perfect.",
    "accuracy": "The share of patients whose likeliest class is the right one. With a rare outcome it is high even "
    "for a useless model.",
    "label_accuracy": "The share of yes-or-no answers that are right, at a threshold of 50%.",
    "macro_f1": "A mean over the classes, from 0 to 1, that falls with every missed case and every false alarm.",
    "average_precision": "The share of flagged patients who have the outcome, averaged over thresholds. Guessing "
    "gives the outcome's frequency.",
    "brier": "The mean squared difference between the predicted risk and what happened (1 or 0). Lower is better.",
    "calibration_slope": "1 if the risks are spread as they should be. Below 1 they are too extreme, and above 1 too "
    "close to the average.",
    "r2": "The share of the outcome's variance that the model explains. Predicting the mean gives 0, and 1 is perfect.",
    "rmse": "The root of the mean squared error, in the outcome's own unit. Large errors weigh more than in the MAE.",
    "mae": "The mean absolute error: how far off a prediction is on average, in the outcome's own unit.",
    "c_index": "How often, of two patients at one site, the one who has the event first gets the higher risk. 0.5 is "
    "guessing, and 1 is perfect.",
    "loss": "The error that training makes small. It compares models on the same rows, and means little by itself.",
}


def clinical_sections(summary: Json, data: Json) -> list[Section]:
    """Return the sections that follow the answer. Of a run on images, only a real site has one."""
    sections = population_sections(data)
    if not has_clinical_report(summary, data):
        return [*sections, *comparison_sections(summary, data)]
    task = recorded_task(data)
    return [
        *sections,
        *_curve_sections(summary, data),
        *comparison_sections(summary, data),
        *_site_sections(summary, task),
        _terms_section(summary),
    ]


def _curve_sections(summary: Json, data: Json) -> list[Section]:
    charts = charts_of_curves(summary.get("curves", {}), data["table"])
    if not charts:
        return []
    text = "These figures show the test rows" + (" of all sites together." if data["table"]["sites"] else ".")
    labels = summary["curves"].get("labels", {})
    table = None
    if len(labels) > 1:
        text += " Each outcome is set against all other rows. The table has them all, and the figures up to six."
        keys = {"positives": "test rows", "auc": "AUC", "threshold": "risk threshold"}
        keys |= {name: name for name in ("sensitivity", "specificity")}
        rows = [[name, *(curve.get(key) for key in keys)] for name, curve in labels.items()]
        table = pd.DataFrame(rows, columns=["outcome", *keys.values()])
    return [Section("How well the model predicts", text, charts, table)]


def _site_sections(summary: Json, task: Task) -> list[Section]:
    """Return the section with the shared model's score at each simulated site."""
    clients = simulated_sites(summary)
    if len(clients) < 2:
        return []
    metric = METRICS[task.headline_metric].label
    largest = sorted(clients, key=lambda client: -client["test_rows"])[:_MOST_SITES_DRAWN]
    scores = {
        f"{client['site']} ({client['test_rows']:,} rows)": _site_score(client, task)
        for client in clients
        if client in largest
    }
    caption = f"The {metric} on each site's own test rows. The dashed line is a model that knows nothing."
    if any("low" in score for score in scores.values()):
        caption += (
            " Bars are 95% intervals, which are wide where a site has few patients with, or without, the outcome."
        )
    if not all(map(has_enough_rows, largest)):
        caption += " A site has no dot if its test rows are too few, or too alike in their outcome, to tell."
    if len(largest) < len(clients):
        caption += f" These are the {len(largest)} largest of {len(clients):,} sites."
    draw = partial(scores_by_site, scores, xlabel=metric, reference=task.chance)
    text = (
        "A small site's score moves much by chance. Scores within sites can all be lower than the overall one, which "
        "also gains from telling one site's patients from another's."
    )
    return [Section("Each site", text, [Chart("sites", draw, (7.5, 1.0 + 0.42 * len(scores)), caption)])]


def _site_score(client: Json, task: Task) -> Json:
    score = client.get(f"test_{task.headline_metric}") if has_enough_rows(client) else None
    if score is None or "test_positives" not in client:
        return {"mean": score}
    low, high = auc_interval(score, client["test_positives"], client["test_rows"] - client["test_positives"])
    return {"mean": score, "low": low, "high": high}


def _terms_section(summary: Json) -> Section:
    rows = [(METRICS[name].label, meaning) for name, meaning in _TERMS.items() if name in summary["test"]]
    rows.append(("95% interval", "The range of true values that fit these test rows. More rows make it narrower."))
    return Section("Terms", _SPLITS, table=pd.DataFrame(rows, columns=["term", "meaning"]))
