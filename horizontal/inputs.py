"""From a data set to the samples that a model trains on."""

from torch import nn

from ..datasets.dataset import Dataset
from ..shared.storage.run_folder import Json
from ..shared.tasks.classification import Classification
from ..shared.training.sources import Samples
from .spec import Spec


def make_samples(spec: Spec, data: Dataset, model: nn.Module) -> Samples:
    """Return the data with the scaling under which this model sees it."""
    return Samples(data.x, data.y, Classification(data.classes), *data.scaling)


def describe_data(data: Dataset, samples: Samples) -> Json:
    """Return what a run's manifest says of its data, which is all that prediction needs."""
    return {
        "name": data.name,
        "shape": data.shape,
        "offset": samples.offset.tolist(),
        "scale": samples.scale.tolist(),
        "classes": data.classes,
        "rows": {split: len(rows) for split, rows in data.rows.items()},
        **data.about,
    }
