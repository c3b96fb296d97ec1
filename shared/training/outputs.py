"""Finding the logits in what a model returns: a tensor, a tuple, a dict, or an object with `logits`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass

from torch import Tensor

# Where a tensor lies in a model's output: the keys, field names or positions that lead to it.
OutputPath = tuple[object, ...]
# The weight of an auxiliary head's loss, as in GoogLeNet (Szegedy et al., 2015).
AUXILIARY_WEIGHT = 0.3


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


def auxiliary_logits(output: object, n_outputs: int, in_eval_mode: Collection[OutputPath]) -> list[Tensor]:
    """Return the further logits that a model gives only in training, as GoogLeNet's auxiliary heads do.

    `in_eval_mode` holds the paths of its `logit_candidates` in eval mode. A tensor that it returns there too, such as
    a row's features, is not an auxiliary head's.
    """
    others = list(logit_candidates(output, n_outputs).items())[1:]
    return [tensor for path, tensor in others if path not in in_eval_mode]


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
