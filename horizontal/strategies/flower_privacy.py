"""Buffers under Flower's differential-privacy wrappers.

A Flower strategy is given only the trainable weights, so a wrapper would leave BatchNorm's statistics without noise.
Here the change of the buffers is appended to each update as it enters the wrapper, and taken off as it leaves. The
wrapper thus clips weights and buffers to one norm and adds the same noise to both, and no other strategy sees them:

    a user's class -> [append] -> wrapper -> [take off and average] -> wrapped strategy, such as FedAdam
"""

import inspect
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as modern

from ...shared.arrays import Array
from .flower_apis import FlowerApi
from .flower_client import change
from .flower_state import temporarily
from .server import Update
from .tensors import Tensors

CLIENT_SIDE_WRAPPERS = (
    legacy.DPFedAvgFixed,  # DPFedAvgAdaptive derives from it.
    legacy.DifferentialPrivacyClientSideFixedClipping,
    legacy.DifferentialPrivacyClientSideAdaptiveClipping,
    modern.DifferentialPrivacyClientSideFixedClipping,
    modern.DifferentialPrivacyClientSideAdaptiveClipping,
)
WRAPPERS = (
    *CLIENT_SIDE_WRAPPERS,
    legacy.DifferentialPrivacyServerSideFixedClipping,
    legacy.DifferentialPrivacyServerSideAdaptiveClipping,
    modern.DifferentialPrivacyServerSideFixedClipping,
    modern.DifferentialPrivacyServerSideAdaptiveClipping,
)
_GENERATOR_WORDS = 624  # The size of the state of NumPy's global generator.


def clipping_norm(wrapper: Any) -> float:
    """Return the norm to which a wrapper now clips."""
    return float(wrapper.clip_norm if isinstance(wrapper, legacy.DPFedAvgFixed) else wrapper.clipping_norm)


def seed_noise_secretly() -> None:
    """Seed the generator from which Flower draws its noise, so that those who know `--seed` cannot subtract it."""
    np.random.seed(np.frombuffer(secrets.token_bytes(4 * _GENERATOR_WORDS), np.uint32))  # noqa: NPY002


def learned_buffers(buffers: Tensors, updates: Sequence[Update]) -> list[str]:
    """Return the names of the floating-point buffers that training changes.

    The others keep their initial values, which reveal nothing. Noise would ruin constants and frozen weights, and a
    counter's steps would use up the clipping norm.
    """
    return [
        name
        for name, before in buffers.items()
        if before.is_floating_point() and not all(torch.equal(update.buffers[name], before) for update in updates)
    ]


class NoisedBuffers:
    """Passes one round's buffers through the wrappers.

    Args:
        buffers: The global buffers with which the round began.
        learned: The names of those that are to be clipped, averaged and noised.
    """

    def __init__(self, api: FlowerApi, buffers: Tensors, learned: list[str], updates: Sequence[Update]) -> None:
        self._api = api
        self._buffers = buffers
        self._learned = learned
        self._updates = {update.client: update for update in updates}
        self._sizes = [buffers[name].numel() for name in learned]
        self._no_change = np.zeros(sum(self._sizes), np.float32)
        self._noised_change: Array = self._no_change

    @contextmanager
    def passing_through(self, wrappers: Sequence[Any]) -> Iterator[None]:
        """Within the block, these wrappers clip and noise the buffers along with the weights."""
        with ExitStack() as stack:
            if self._learned:
                for wrapper in wrappers:
                    self._intercept(stack, wrapper, self._configure_wrapper, self._aggregate_in_wrapper)
                    self._intercept(stack, wrapper.strategy, self._configure_wrapped, self._aggregate_in_wrapped)
            yield

    def result(self) -> Tensors:
        """Return every buffer, since one that is left out would become the clients' plain mean."""
        buffers = dict(self._buffers)
        for name, noised in zip(self._learned, torch.tensor(self._noised_change).split(self._sizes), strict=True):
            buffers[name] = buffers[name] + noised.reshape(buffers[name].shape)
            if name.endswith("running_var"):
                # Noise can make a variance negative. Zero in its place would make the layer's outputs explode.
                buffers[name] = buffers[name].abs()
        return buffers

    def _intercept(
        self, stack: ExitStack, strategy: Any, configure: Callable[..., Any], aggregate: Callable[..., Any]
    ) -> None:
        for name, replacement in ((self._api.configure_method, configure), (self._api.aggregate_method, aggregate)):
            stack.enter_context(temporarily(strategy, name, _around(getattr(strategy, name), replacement)))

    def _configure_wrapper(self, method: Callable[..., Any], round_: int, payload: Any, *rest: Any) -> Any:
        return method(round_, self._api.append(payload, self._no_change), *rest)

    def _configure_wrapped(self, method: Callable[..., Any], round_: int, payload: Any, *rest: Any) -> Any:
        weights, _ = self._api.split(payload)
        return method(round_, weights, *rest)

    def _aggregate_in_wrapper(self, method: Callable[..., Any], round_: int, replies: Any, *rest: Any) -> Any:
        """Append each client's change of the buffers, and keep the noised change that comes back."""
        extended = []
        for reply in replies:
            client, _, weights = self._api.read(reply)
            extended.append(self._api.with_payload(reply, self._api.append(weights, self._change_at(client))))
        payload, metrics = method(round_, extended, *rest)
        if payload is not None:
            payload, self._noised_change = self._api.split(payload)
        return payload, metrics

    def _aggregate_in_wrapped(self, method: Callable[..., Any], round_: int, replies: Any, *rest: Any) -> Any:
        """Take the clipped changes off, and append their mean to what the wrapped strategy makes of the weights."""
        shortened = []
        changes = []
        rows = []
        for reply in replies:
            _, n_rows, payload = self._api.read(reply)
            weights, clipped = self._api.split(payload)
            shortened.append(self._api.with_payload(reply, weights))
            changes.append(clipped)
            rows.append(n_rows)
        payload, metrics = method(round_, shortened, *rest)
        if payload is not None:
            payload = self._api.append(payload, np.average(changes, axis=0, weights=rows))
        return payload, metrics

    def _change_at(self, client: int) -> Array:
        trained = self._updates[client].buffers
        return torch.cat([change(self._buffers[name], trained[name]).flatten() for name in self._learned]).numpy()


def _around(method: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `replacement` with `method` and its arguments, even those given by keyword."""
    signature = inspect.signature(method)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return replacement(method, *signature.bind(*arguments, **keywords).args)

    call.__dict__["__signature__"] = signature
    return call
