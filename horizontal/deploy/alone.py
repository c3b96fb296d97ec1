"""The model that a site trains on its own rows alone, to compare the shared one with."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from torch import nn

from ...datasets.dataset import Dataset
from ...datasets.spec import PartitionSpec
from ...shared.arrays import Array, Rows
from ...shared.storage.run_folder import Json
from ...shared.training.outputs import model_outputs
from ...shared.training.sources import Samples
from ..experiment import Experiment
from ..models.architectures import TABULAR
from ..models.tabular_training import TRAINING_OPTIONS
from ..models.training_alone import options_alone
from ..runner import run_experiment
from ..spec import Spec
from ..strategies.basic.centralized import Centralized
from .site_comparison import ModelOnTestRows

# A site's data is that of one client, whatever these say.
_PARTITION_OPTIONS = PartitionSpec.model_fields.keys() - {"seed", "scaling"}


def train_alone(
    data: Dataset, options: Json, given: Collection[str], model: str | Callable[..., Any], *, device: str, out: Path
) -> ModelOnTestRows:
    """Train on a site's data with the `options` of the server's run, into a run folder of its own.

    `given` names those of the options that the user chose where the model for tables has defaults of its own.
    """
    names = Spec.model_fields.keys() - _PARTITION_OPTIONS
    if model == TABULAR:  # Its defaults follow from the rows, of which this site has fewer than the federation.
        names -= set(TRAINING_OPTIONS) - set(given)
    kept = options_alone({name: value for name, value in options.items() if name in names}, model, options["rounds"])
    own = {
        "dataset": data.name,
        "model": model,
        "strategy": Centralized.name,
        "device": device,
        "out": out,
    }
    spec = Spec.build(kept | own | {"workers": 1, "report": False, "progress": False})
    experiment = Experiment.of_data(spec, data)
    return tested(run_experiment(experiment, "").model, experiment.samples, data.rows, data.labels)


def tested(model: nn.Module, samples: Samples, rows: dict[str, Rows], labels: Array) -> ModelOnTestRows:
    """Run a model, which is on the CPU and in eval mode, on a site's test rows."""
    task = samples.task
    test = model_outputs(model, samples, rows["test"])
    if not task.has_curves:
        return ModelOnTestRows(task.predict(test), {})
    validation = model_outputs(model, samples, rows["validation"])
    validation_sums = task.metric_sums(validation.numpy(), task.targets(labels[rows["validation"]]))
    test_sums = task.metric_sums(test.numpy(), task.targets(labels[rows["test"]]))
    return ModelOnTestRows(task.predict(test), task.curves(validation_sums, test_sums))
