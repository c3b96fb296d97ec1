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

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.errors import InputError, describe, suggest
from ...shared.training.accel.stackable import stacks
from ...shared.training.isolation import seeded
from ...shared.training.trial import perturbed, trial
from ...shared.user_code import load_named

CHUNK = 4096  # Rows predicted at once.

EncoderFactory = Callable[[int, int], nn.Module]  # Of the inputs and the embedding's width.


class HeadNetwork(nn.Module):
    """The fusion and the layers after it. `present` is rows × parties, and an absent party's embedding counts as 0."""

    def __init__(self, fusion: str, layers: nn.Module) -> None:
        super().__init__()
        self.fusion = fusion
        self.layers = layers

    def forward(self, embeddings: Tensor, present: Tensor | None = None) -> Tensor:
        """`embeddings` is rows × parties × width."""
        if present is not None:
            embeddings = embeddings * present.unsqueeze(2)
        fused = embeddings.flatten(1) if self.fusion == "concat" else embeddings.sum(dim=1)
        if self.fusion == "mean":
            fused = fused / (embeddings.shape[1] if present is None else present.sum(dim=1, keepdim=True))
        outputs: Tensor = self.layers(fused)
        return outputs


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


def top(fusion: str, parties: int, embedding: int, hidden: Sequence[int], outputs: int) -> HeadNetwork:
    return HeadNetwork(fusion, mlp([embedding * (parties if fusion == "concat" else 1), *hidden, outputs]))


@torch.no_grad()
def embed(encoder: nn.Module, inputs: Array, rows: Rows) -> Tensor:
    return torch.cat([encoder(torch.from_numpy(inputs[rows[chunk]])) for chunk in _chunks(len(rows))])


@torch.no_grad()
def outputs(top: nn.Module, embeddings: list[Tensor], present: Tensor | None = None) -> Tensor:
    return torch.cat(
        [
            top(torch.stack([one[chunk] for one in embeddings], dim=1), None if present is None else present[chunk])
            for chunk in _chunks(len(embeddings[0]))
        ]
    )


def _chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, max(rows, 1), CHUNK)]


@dataclass(frozen=True)
class UserEncoder:
    """A user's class or function, and how the user named it."""

    name: str
    factory: EncoderFactory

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
        with seeded(0):
            encoder = self(inputs, embedding)
        sums = [f"{part.abs().sum():.3e}" for part in trial(perturbed(encoder), _probe(inputs), nullcontext())]
        return hashlib.sha256(f"{re.sub(r'0x[0-9a-f]+', '', str(encoder))} {sums}".encode()).hexdigest()[:16]


def by_party(given: Any) -> Any:
    """PARTY=NAME,PARTY=NAME as a dictionary, and anything else as it is."""
    if isinstance(given, str) and given.partition("=")[1] and not re.match(r"[^=]*[/\\]", given):
        return dict(pair.partition("=")[::2] for pair in given.split(","))
    return given


def load_encoders(given: Any, names: Collection[str]) -> dict[str, UserEncoder]:
    """`--encoder` by the model that it is for. One that names no party is for all."""
    given = by_party(given)
    if not isinstance(given, dict):
        return {} if given is None else dict.fromkeys(names, _found(given))
    for name in given:
        if name not in names:
            raise InputError(f'--encoder names "{name}", which is no party. {suggest(str(name), names)}')
    return {name: _found(reference) for name, reference in given.items()}


def _found(reference: Any) -> UserEncoder:
    if isinstance(reference, str) and ":" in reference:
        return UserEncoder(reference, load_named(reference, "--encoder"))
    if isinstance(reference, nn.Module) or not callable(reference):
        raise InputError(
            "--encoder takes FILE.py:NAME or module:NAME, or in Python a class or function, which is called with "
            "(inputs, embedding). A built network cannot serve, as the number of inputs differs from fold to fold."
        )
    return UserEncoder(getattr(reference, "__name__", type(reference).__name__), reference)


def interchangeable(encoders: Sequence[nn.Module], inputs: int) -> bool:
    """Whether one stack can stand for these. It runs the first, and another may have drawn constants of its own."""
    probe = _probe(inputs, 8)
    pattern = copy.deepcopy(encoders[0])
    try:
        for encoder in map(perturbed, encoders[1:]):
            pattern.load_state_dict(encoder.state_dict())
            if not all(map(torch.equal, trial(pattern, probe, nullcontext()), trial(encoder, probe, nullcontext()))):
                return False
            pattern.zero_grad()
    except RuntimeError:  # Their weights differ in shape.
        return False
    return stacks(encoders[0], probe)


def _probe(inputs: int, rows: int = 2) -> Tensor:
    return torch.from_numpy(seeds.rng(0, "probe").standard_normal((rows, inputs), np.float32))


# Former names, until their importers have moved.
OwnEncoder = UserEncoder
own_encoders = load_encoders
Factory = EncoderFactory
