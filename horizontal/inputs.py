"""From a data set to the samples that a model trains on. The rule for scaling them is in `datasets.scaling`."""

from dataclasses import dataclass

import torch
from torch import nn

from ..datasets.dataset import Dataset
from ..datasets.scaling import InputUse, Scaling, scaling_for
from ..shared.training.sources import Samples
from .models.probing import PROBE_ROWS, looks_up_inputs, takes_integers
from .spec import Spec


@dataclass(frozen=True)
class ScaledSamples(Samples):
    """Samples together with the decision from which their offset and scale came."""

    scaling: Scaling

    @classmethod
    def of(cls, data: Dataset, scaling: Scaling) -> "ScaledSamples":
        """Pair a data set with its scaling."""
        return cls(scaling.cast(data.x), data.targets, data.task, scaling.offset, scaling.scale, scaling)


def make_samples(spec: Spec, data: Dataset, model: nn.Module) -> ScaledSamples:
    """Return the data with the scaling under which this model sees it."""
    use = "values" if data.table else input_use(model, data.shape)
    return ScaledSamples.of(data, scaling_for(data, spec.scaling, use))


def input_use(model: nn.Module, shape: tuple[int, ...]) -> InputUse:
    """Find out how a model uses its inputs. The rows are made up, so that a server without data finds the same."""
    batch = torch.ones((PROBE_ROWS, *shape))
    if not looks_up_inputs(model, batch):
        return "values"
    return "ids" if takes_integers(model, batch) else "ids and values"
