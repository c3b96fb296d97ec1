"""Finding the logits in what a model returns: a tensor, a tuple, a dict, or an object with `logits`."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Rows
from . import modules
from .isolation import seeded
from .sources import DataSource

# Where a tensor lies in a model's output: the keys, field names or positions that lead to it.
OutputPath = tuple[object, ...]
# The weight of an auxiliary head's loss, as in GoogLeNet (Szegedy et al., 2015).
AUXILIARY_WEIGHT = 0.3
_BATCH_ROWS = 128


def model_outputs(model: nn.Module, source: DataSource, rows: Rows) -> Tensor:
    """Return the logits that a model, which is on the CPU and in eval mode, gives for some rows."""
    n_outputs = source.task.n_outputs
    batches = (source.inputs(rows[start : start + _BATCH_ROWS]) for start in range(0, len(rows), _BATCH_ROWS))
    with seeded(0), torch.no_grad():
        return torch.cat([torch.empty(0, n_outputs), *(pick_logits(model(batch), n_outputs) for batch in batches)])


def pick_logits(output: object, n_outputs: int) -> Tensor:
    """Return the logits that a model predicts with.

    They are the output itself if that is a tensor. Otherwise they are its entry named `logits`, or failing that the
    first tensor in it that has `n_outputs` columns.

    Raises:
        TypeError: If the output holds no such tensor.
    """
    if isinstance(output, Tensor):
        return output
    candidates = logit_candidates(output, n_outputs)
    if not candidates:
        raise TypeError(f"The model returned a {type(output).__name__} with no tensor of shape (rows, {n_outputs}).")
    return next(iter(candidates.values()))


class LogitReader:
    """Finds the logits that a model is trained on, among them those of auxiliary heads such as GoogLeNet's."""

    def __init__(self, model: nn.Module, source: DataSource) -> None:
        self._model = model
        self._source = source
        self._n_outputs = source.task.n_outputs

    def training_logits(self, output: object) -> list[Tensor]:
        """Return the main logits in the model's output, and then any that it gives only in train mode.

        A tensor that it returns in eval mode too, such as a row's features, is not an auxiliary head's.
        """
        if isinstance(output, Tensor):
            return [output]
        main = pick_logits(output, self._n_outputs)
        candidates = logit_candidates(output, self._n_outputs).items()
        return [main, *(one for path, one in candidates if one is not main and path not in self._paths_in_eval_mode)]

    @cached_property
    def _paths_in_eval_mode(self) -> set[OutputPath]:
        model = modules.in_mode(modules.copy_model(self._model), train=False)
        with seeded(0), torch.no_grad():
            return set(logit_candidates(model(self._source.inputs(np.zeros(2, np.int64))), self._n_outputs))


def logit_candidates(output: object, n_outputs: int) -> dict[OutputPath, Tensor]:
    """Return each tensor in a model's output that has the shape of logits, by its path. The main logits come first."""
    candidates = [
        (path, tensor)
        for path, tensor in output_tensors(output).items()
        if tensor.is_floating_point() and tensor.shape[1:] == (n_outputs,)
    ]
    return dict(sorted(candidates, key=lambda candidate: candidate[0] != ("logits",)))


def output_tensors(output: object) -> dict[OutputPath, Tensor]:
    """Return every tensor in a model's output, by its path."""
    return dict(_tensors_in(output, ()))


def _tensors_in(value: object, path: OutputPath) -> Iterator[tuple[OutputPath, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    else:
        for key, entry in _entries(value).items():
            yield from _tensors_in(entry, (*path, key))


def _entries(value: object) -> Mapping[object, object]:
    """Return the parts of a container by key, name or position, and nothing for any other value."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if hasattr(value, "logits"):
        return {**getattr(value, "__dict__", {}), "logits": value.logits}
    return {}
