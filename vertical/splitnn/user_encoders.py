"""The user's own encoders: loading them, checking that they work, and telling whether two are the same code."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...shared import seeds
from ...shared.arrays import sha256
from ...shared.errors import InputError, describe, suggest
from ...shared.training import modules
from ...shared.training.accel.stackable import stacks
from ...shared.training.isolation import seeded
from ...shared.training.trial import perturbed, trial
from ...shared.user_code import load_named, source_digest, why_no_digest
from .networks import EncoderFactory

SOURCE_NOT_RECORDED = (
    "The run's folder is from an earlier flkit, which did not record your encoder's source, so there is no telling "
    "whether this is the same run. Choose another --out, or finish the run with flkit 0.1.0."
)


@dataclass(frozen=True)
class UserEncoder:
    """A user's class or function that builds an encoder.

    Attributes:
        name: How the user named it.
        factory: The class or function.
        digest: A hash of its source text and arguments, which is the same on any machine. None if there is none.
        why_no_digest: A clause that says why there is none.
    """

    name: str
    factory: EncoderFactory
    digest: str | None
    why_no_digest: str | None

    @classmethod
    def of(cls, name: str, factory: EncoderFactory) -> "UserEncoder":
        """Take the digest at once, because running the code may change the variables that count in it."""
        digest = source_digest(factory)
        return cls(name, factory, digest, None if digest else why_no_digest(factory))

    def __call__(self, inputs: int, embedding: int) -> nn.Module:
        """Build an untrained encoder, and check on made-up rows that it trains and gives the right shape."""
        try:
            encoder = modules.in_mode(self.factory(inputs, embedding).float().cpu(), train=False)
            with torch.no_grad():
                shape = encoder(_probe_rows(inputs)).shape  # This call also gives lazy layers their weights.
            # A function may return a network that the user still holds, and that must not be trained.
            encoder = modules.in_mode(modules.copy_model(encoder), train=True)
            trial(modules.copy_model(encoder), _probe_rows(inputs), nullcontext())
        except Exception as error:
            raise InputError(
                f"The encoder {self.name} does not work on {inputs} inputs. {describe(error)}\n"
                f"It is called as NAME({inputs}, {embedding}), and must return a torch.nn.Module."
            ) from error
        if shape != (2, embedding):
            raise InputError(
                f"For 2 rows the encoder {self.name} gives shape {tuple(shape)}, not (2, {embedding}). "
                "Make its last layer as wide as its second argument, or change --embedding and --private-embedding."
            )
        return encoder

    def check(self, inputs: int, embedding: int) -> None:
        """Raise an `InputError` if the encoder does not work with these sizes."""
        with seeded(0):
            self(inputs, embedding)

    def weights_digest(self, inputs: int, embedding: int) -> str:
        """Return a hash of the untrained weights, which shows a change in a file that the code loads them from.

        It can differ between machines, so it belongs in a run's identity and never in a check on a saved model.
        """
        with seeded(0):
            return sha256(modules.to_arrays(modules.tensors(self(inputs, embedding))))[:16]


def parse_encoder_option(option: Any) -> Any:
    """Turn "PARTY=NAME,PARTY=NAME" into a dictionary, and return anything else as it is."""
    if not isinstance(option, str):
        return option
    before, equals, _ = option.partition("=")
    if not equals or re.search(r"[/\\]", before):  # After a slash, "=" is part of a path.
        return option
    pairs = (pair.partition("=") for pair in option.split(","))
    return {party: reference for party, _, reference in pairs}


def load_encoders(option: Any, parties: Collection[str]) -> dict[str, UserEncoder]:
    """Load --encoder for each party that it applies to. If it names no party, it applies to all."""
    option = parse_encoder_option(option)
    if option is None:
        return {}
    if not isinstance(option, dict):
        return dict.fromkeys(parties, _load_encoder(option))
    for party in option:
        if party not in parties:
            raise InputError(f'--encoder names "{party}", which is no party. {suggest(str(party), parties)}')
    return {party: _load_encoder(reference) for party, reference in option.items()}


def _load_encoder(reference: Any) -> UserEncoder:
    if isinstance(reference, str) and ":" in reference:
        with seeded(0):  # A file may seed the global generators as it loads.
            return UserEncoder.of(reference, load_named(reference, "--encoder"))
    if isinstance(reference, nn.Module) or not callable(reference):
        raise InputError(
            "--encoder takes FILE.py:NAME or module:NAME, or in Python a class or function, which is called with "
            "(inputs, embedding). A built network cannot serve, as the number of inputs differs from fold to fold."
        )
    return UserEncoder.of(getattr(reference, "__name__", type(reference).__name__), reference)


def can_share_a_stack(encoders: Sequence[nn.Module], inputs: int) -> bool:
    """Return whether these encoders can run as one stack.

    A stack runs the first encoder's code with each one's weights. That is wrong if the others differ in anything
    else, such as a constant that each drew at random.
    """
    probe = _probe_rows(inputs, rows=8)
    first = modules.copy_model(encoders[0])
    try:
        for encoder in map(perturbed, encoders[1:]):
            first.load_state_dict(encoder.state_dict())
            if not all(map(torch.equal, trial(first, probe, nullcontext()), trial(encoder, probe, nullcontext()))):
                return False
            first.zero_grad()
    except RuntimeError:  # Their weights differ in shape.
        return False
    return stacks(encoders[0], probe)


def _probe_rows(inputs: int, rows: int = 2) -> Tensor:
    return torch.from_numpy(seeds.rng(0, "probe").standard_normal((rows, inputs), np.float32))
