"""The encoders and the head's network, built-in or the user's."""

import copy
import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..shared import seeds
from ..shared.errors import InputError, describe, suggest
from ..shared.isolation import repeatable
from ..shared.trial import jolted, trial
from ..shared.user_code import load_named
from .head import Top


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = [layer for widths in pairwise(sizes) for layer in (nn.Linear(*widths), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def secret_mlp(hidden: Sequence[int], rng: np.random.Generator, inputs: int, outputs: int) -> nn.Module:
    """Drawn as torch would, but from `rng`: torch's own generator has so few seeds that all can be tried."""
    network = mlp([inputs, *hidden, outputs])
    for layer in (layer for layer in network if isinstance(layer, nn.Linear)):
        for weights in layer.parameters():
            weights.copy_(torch.from_numpy(rng.uniform(-1, 1, weights.shape) / layer.in_features**0.5))
    return network


def top(fusion: str, parties: int, embedding: int, hidden: Sequence[int], outputs: int) -> Top:
    return Top(fusion, mlp([embedding * (parties if fusion == "concat" else 1), *hidden, outputs]))


@dataclass(frozen=True)
class OwnEncoder:
    """A user's class or function, and how the user named it."""

    name: str
    factory: Callable[[int, int], nn.Module]

    def __call__(self, inputs: int, embedding: int) -> nn.Module:
        """An untrained encoder, which has given an embedding of the right shape on a probe."""
        try:
            encoder = self.factory(inputs, embedding)
            with torch.no_grad():
                got = encoder.float().cpu().eval()(_probe(inputs))  # Also gives lazy layers their weights.
            encoder = copy.deepcopy(encoder).train()  # The function may hand out a network that the user still holds.
            trial(copy.deepcopy(encoder), _probe(inputs), nullcontext())
        except Exception as error:
            raise InputError(
                f"The encoder {self.name} does not work on {inputs} inputs. {describe(error)}\n"
                f"It is called as NAME({inputs}, {embedding}), and must return a torch.nn.Module."
            ) from error
        if got.shape != (2, embedding):
            raise InputError(
                f"For 2 rows the encoder {self.name} gives shape {tuple(got.shape)}, not (2, {embedding}). "
                "Make its last layer as wide as its second argument, or change --embedding and --private-embedding."
            )
        return encoder

    def fingerprint(self, inputs: int, embedding: int) -> str:
        """Changes when the user edits the encoder and keeps its name."""
        with repeatable(0):
            encoder = self(inputs, embedding)
        sums = [f"{part.abs().sum():.3e}" for part in trial(jolted(encoder), _probe(inputs), nullcontext())]
        return hashlib.sha256(f"{re.sub(r'0x[0-9a-f]+', '', str(encoder))} {sums}".encode()).hexdigest()[:16]


def own_encoders(given: Any, names: Collection[str]) -> dict[str, OwnEncoder]:
    """`--encoder` by the model that it is for. One that names no party is for all."""
    if isinstance(given, str) and given.partition("=")[1] and not re.match(r"[^=]*[/\\]", given):
        given = dict(pair.partition("=")[::2] for pair in given.split(","))
    if not isinstance(given, dict):
        return {} if given is None else dict.fromkeys(names, _found(given))
    for name in given:
        if name not in names:
            raise InputError(f'--encoder names "{name}", which is no party. {suggest(str(name), names)}')
    return {name: _found(reference) for name, reference in given.items()}


def _found(reference: Any) -> OwnEncoder:
    if isinstance(reference, str) and ":" in reference:
        return OwnEncoder(reference, load_named(reference, "--encoder"))
    if isinstance(reference, nn.Module) or not callable(reference):
        raise InputError(
            "--encoder takes FILE.py:NAME or module:NAME, or in Python a class or function, which is called with "
            "(inputs, embedding). A built network cannot serve, as the number of inputs differs from fold to fold."
        )
    return OwnEncoder(getattr(reference, "__name__", type(reference).__name__), reference)


def _probe(inputs: int) -> Tensor:
    return torch.from_numpy(seeds.rng(0, "probe").standard_normal((2, inputs), np.float32))
