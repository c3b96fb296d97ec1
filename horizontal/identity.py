"""What makes two horizontal runs the same run, and two copies of a user's code the same code.

A run's identity is a JSON object of everything that its result depends on. It names the run's default folder, and a
stored result is returned only for an equal identity.
"""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import nn

from ..shared.arrays import Array, sha256
from ..shared.errors import InputError
from ..shared.storage.run_folder import Json, notify, without_defaults
from ..shared.training.isolation import seeded
from ..shared.user_code import source_digest, why_no_digest
from .format_2 import INITIAL_STATE, RELEASED_OPTIONS
from .spec import Spec


@dataclass(frozen=True)
class UserCode:
    """What is known of a user's model or strategy.

    Attributes:
        digest: Of its source and arguments. It is the same on every machine, or None if the code cannot be read.
        problem: Why there is no digest.
        mark: What stands for the code in an identity. Without a digest it is random, so that nothing stored matches.
        initial_state: For a model, a digest of the untrained network. It can differ between machines.
    """

    digest: str | None
    problem: str | None
    mark: str
    initial_state: str | None = None

    @classmethod
    def of(cls, factory: Callable[..., Any]) -> Self:
        """Identify a class or function. Do so before calling it, which may change the values that it refers to."""
        with seeded(0):  # Following its imports can run the user's modules.
            if digest := source_digest(factory):
                return cls(digest, None, f"source {digest}")
            return cls(None, why_no_digest(factory), f"unverified {secrets.token_hex(8)}")

    def with_initial_state(self, model: nn.Module) -> Self:
        """Add the untrained network's tensors and settings, which show what its code has read from files."""
        torch_bookkeeping = vars(nn.Module()).keys()
        settings = [
            (name, source_digest(value))
            for layer in model.modules()
            for name, value in sorted(vars(layer).items())
            if name not in torch_bookkeeping
        ]
        named_tensors = (*model.named_parameters(), *model.named_buffers())
        tensors = [(name, source_digest(tensor.data)) for name, tensor in named_tensors]
        return replace(self, initial_state=source_digest((tensors, settings)))


def run_identity(spec: Spec, data_fingerprint: str, counts: Array, code: dict[str, UserCode]) -> Json:
    """Return what decides a run's result. Data and a user's code count by content, and rounds can be added.

    Args:
        spec: The options, with those that the data decides filled in.
        data_fingerprint: The hash of the data.
        counts: Each client's training rows of each class.
        code: The user's code, if any, under "model" and "strategy".
    """
    identity = _in_stored_order(spec.model_dump(exclude={"rounds", "dataset", *spec.unused()}))
    identity["data fingerprint"] = data_fingerprint
    if identity.get("counts"):
        identity["counts"] = sha256({"counts": counts})[:16]
    for option, own in code.items():
        identity[option] = own.mark
    if "model" in code:
        identity[INITIAL_STATE] = code["model"].initial_state
    return identity


def added_option_defaults(spec: Spec) -> Json:
    """Return the defaults of the options added since the first release, which count only where they are changed."""
    values = dict(spec)
    return {
        name: field.get_default(call_default_factory=True, validated_data=values)
        for name, field in type(spec).model_fields.items()
        if name not in RELEASED_OPTIONS and not field.exclude and not field.is_required()
    }


def chosen_options(spec: Spec, exclude: Collection[str]) -> Json:
    """Return the options by which to name a folder before the data is known. Adding one to flkit changes nothing."""
    options = _in_stored_order(spec.model_dump(exclude=set(exclude)))
    return without_defaults(options, added_option_defaults(spec))


def why_not_servers_code(option: str, servers_digest: str | None, factory: Callable[..., Any]) -> str | None:
    """Return the cause and the cure if a site's "model" or "strategy" is not shown to be the code of the server."""
    difference = _difference(option, servers_digest, factory, "the server's")
    if not difference:
        return None
    return (
        f"This --{option} is not the server's {option}: {difference}. Pass the same code, with the same local modules "
        "beside it."
    )


def check_trained_code(reference: str, digests: Json, factory: Callable[..., Any], *, passed_again: bool) -> None:
    """Refuse to predict with a user's model that is not the code that trained.

    A model that the user has `passed_again` only draws a warning, since that is the way to use edited code.
    """
    if "model" not in digests:
        return
    difference = _difference("model", digests["model"], factory, "the one that trained")
    if not difference:
        return
    if not passed_again:
        raise InputError(
            f"{reference} was edited after training, and perhaps no longer computes the same: {difference}. Restore "
            "it, or use it as it is now by passing it as model= or --model."
        )
    notify(f"This model is not {reference} as it trained: {difference}.")


def _difference(option: str, expected: str | None, factory: Callable[..., Any], other: str) -> str | None:
    """Say how code fails to match that with the `expected` digest. Without such a digest, only warn."""
    if not expected:
        notify(f"Cannot check that this {option} is {other}, whose source could not be read. Make sure that it is.")
        return None
    own = UserCode.of(factory)
    if not own.digest:
        return f"unlike that one, it cannot be identified, because {own.problem}"
    return None if own.digest == expected else "its source or arguments differ"


def _in_stored_order(options: Json) -> Json:
    """Put options in a fixed order, so that moving a field within the spec renames no folder."""
    released = [name for name in RELEASED_OPTIONS if name in options]
    added = sorted(options.keys() - set(released))
    return {name: options[name] for name in (*released, *added)}
