"""From `--model` to a network that is known to fit the data."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor, nn

from ...shared import seeds
from ...shared.errors import FlkitError, InputError, describe, suggest
from ...shared.parallel.devices import InsufficientMemoryError, is_out_of_memory
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ...shared.training.outputs import logit_candidates
from ...shared.user_code import load_named
from ..regression.families import FAMILIES, family_of
from .architectures import ARCHITECTURES, Factory, Shape, from_torchvision
from .probing import PROBE_ROWS, gives_probabilities, is_never_negative, last_activation, run_probe


def find_factory(model: str | Factory) -> Factory:
    """Return the class or function that builds the model: flkit's, torchvision's, or the user's."""
    if isinstance(model, nn.Module):
        raise InputError("model takes a class or function, called with (input_shape, n_classes), not a built network.")
    if callable(model):
        return model
    if model in ARCHITECTURES:
        return ARCHITECTURES[model]
    if family_of(model):
        raise InputError(
            f"--model {model} gives the pooled fit whatever the strategy, so this study has nothing to compare. "
            "Fit it with horizontal run."
        )
    if ":" in model:
        # A file often seeds the global generators as it loads, which would disturb a run in another thread.
        with seeded(0):
            return load_named(model, "--model")
    if model.endswith(".py"):
        raise InputError(f"Say what to take from {model}: --model {model}:NAME.")
    from torchvision import models

    names = models.list_models(models)
    if model in names:
        return partial(from_torchvision, model)
    raise InputError(f'There is no model "{model}". {suggest(model, [*ARCHITECTURES, *FAMILIES, *names])}')


@contextmanager
def blamed_on_model(shape: Shape, n_outputs: int) -> Iterator[None]:
    """Turn whatever building or trying a model raises into one message."""
    try:
        yield
    except FlkitError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise InsufficientMemoryError.caused_by(error) from error
        raise InputError(
            f"The model does not work on inputs of shape {shape}. {describe(error)}\n"
            f"Choose another --model, such as mlp. Your own is called as NAME({shape}, {n_outputs})."
        ) from error


def build(factory: Factory, shape: Shape, n_outputs: int, seed: int, *, for_training: bool = True) -> nn.Module:
    """Build the untrained network, in eval mode, and check on a few rows that it gives `n_outputs` values for each.

    With `for_training=False` it is only to hold stored weights, and is not refused for what would spoil a training.
    """
    with blamed_on_model(shape, n_outputs), seeded(seeds.derive(seed, "initial weights")):
        model = factory(shape, n_outputs)
        if not isinstance(model, nn.Module):
            raise InputError(f"The model's function gave a {type(model).__name__}. It must return a torch.nn.Module.")
        # This first call also gives lazy layers their weights.
        inputs, output = run_probe(modules.in_mode(model.float().cpu(), train=False), shape)
        model = modules.copy_model(model)  # The function may hand out a network that the user still holds.
        _check_shape(output, n_outputs)
        if for_training:
            _check_trainable(model, inputs, n_outputs)
    return model


def _check_shape(output: object, n_outputs: int) -> None:
    due = (PROBE_ROWS, n_outputs)
    if any(logits.shape == due for logits in logit_candidates(output, n_outputs).values()):
        return
    got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
    what = "logits" if n_outputs > 1 else "one column of values,"
    raise InputError(
        f"For {PROBE_ROWS} rows the model gives {got}. It must give {what} of shape {due}: as a tensor, in a tuple, "
        'or under the name "logits".'
    )


def _check_trainable(model: nn.Module, inputs: Tensor, n_outputs: int) -> None:
    """Refuse a model that has nothing to train, or whose probabilities the loss would take for logits."""
    if not modules.trainable(model):
        raise InputError("The model has no trainable parameters. Give it some.")
    if n_outputs == 1 and is_never_negative(model, inputs):
        _, layer = last_activation(model, inputs, train=False)
        raise InputError(
            f"The model's output is never negative, from its last layer, {layer}. "
            "End it with a linear layer: it has to give a standardized label or a log hazard, which can have any sign."
        )
    # Only a user's code can end in another way in train mode.
    modes = (False,) if modules.is_stock(model) else (False, True)
    for train in modes:
        if gives_probabilities(model, inputs, n_outputs, train=train):
            activation, layer = last_activation(model, inputs, train=train)
            when = " in train mode" if train else ""
            raise InputError(
                f"The model gives probabilities{when}, from its last layer, {layer}. Remove its last "
                f"{activation or 'activation'}: the loss and the predictions apply a softmax or sigmoid themselves, "
                "and would squash the values twice."
            )


def is_built_in(name: str) -> bool:
    """Return whether a model's name is one of flkit's or torchvision's, and so stands for none of a user's code."""
    return ":" not in name and not name.startswith("<")
