"""What a real site's report says of its own test rows: the shared model against one that it trained alone.

All of it comes from the `comparison` in the site's summary, which never leaves the site.
"""

from functools import partial

from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ...shared.tasks.scores import CHANCE
from ..records.verdicts import TRAINED_ALONE
from .curves import amount_chart, risk_charts, scores_by_site, survival_chart

_MODELS = {"federated": "shared model", TRAINED_ALONE: "this site alone"}


def comparison_sections(summary: Json, data: Json) -> list[Section]:
    """Return the section that compares the two models, if this is a site's own copy of a run."""
    comparison = summary.get("comparison")
    if not comparison or not comparison["federated"]:
        return []
    metric = comparison["metric"]
    scores = {name: comparison[model] for model, name in _MODELS.items() if comparison[model]}
    label = METRICS[metric].label
    caption = (
        f"The {label} of each model, with its 95% interval; the dashed line is a model that knows nothing. The two "
        "intervals can overlap even where the difference is clear, since both models are scored on the same patients."
    )
    chart = Chart(
        "own-scores", partial(scores_by_site, scores, xlabel=label, reference=CHANCE[metric]), (10, 1.9), caption
    )
    text = (
        "This site trained the same kind of model on its own training rows alone, and scored both models on its own "
        "test rows. That model and this comparison were not sent anywhere. The intervals allow for which patients "
        "happened to be tested, but not for the luck of one training."
    )
    return [
        Section(f"Was it worth it for {summary['site']}?", text, [chart, *_curve_charts(comparison["curves"], data)])
    ]


def _curve_charts(curves: Json, data: Json) -> list[Chart]:
    """Return the charts of both models' curves, or of the shared one's where one chart cannot hold both."""
    table = data.get("table", {})
    shared = curves["federated"]
    named = {_MODELS[model]: own for model, own in curves.items() if own}
    if shared.get("kaplan_meier"):
        whose = "These are this site's test rows, under the shared model."
        return [survival_chart(shared["kaplan_meier"], table.get("time", "time"), whose, "own-")]
    if "calibration" in shared:
        calibrations = {name: own["calibration"] for name, own in named.items()}
        return [amount_chart(calibrations, table.get("label", "value"), "own-")]
    if len(shared.get("labels", {})) == 1:
        return risk_charts({name: curve for name, own in named.items() for curve in own["labels"].values()}, "own-")
    return []
