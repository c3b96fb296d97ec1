"""What a strategy comes to: what stays personal, how clients train, and the server's rule."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
from torch import nn

from ..shared.arrays import Weights, weighted_mean
from ..shared.cache import Cache
from ..shared.errors import InputError, suggest
from ..shared.training import modules
from ..shared.training.jobs import TrainConfig
from ..shared.training.optimizer import OptimizerConfig
from ..shared.training.stopping import StoppingRule
from ..shared.user_code import load_named
from .corrections import FedNova, Scaffold
from .federation import Reply
from .flower_rules import Moments, ServerRule, flower_rule
from .models.architectures import Shape
from .models.loading import layers_in_order
from .spec import Spec
from .user_rule import UserRule

_MARKER = ""
_FAINT = 1e-100


@dataclass(frozen=True)
class Strategy:
    """`trainable` is in the model's order, which a user's rule may count on. `fingerprint` is of such a rule."""

    rule: ServerRule
    recipe: TrainConfig
    trainable: tuple[str, ...]
    personal: frozenset[str]
    name: str
    fingerprint: str = ""

    def control(self, weights: Weights, moments: Moments) -> Weights:
        """What a client gets beside the weights."""
        return self.rule.control(self._learnt(weights), moments) if isinstance(self.rule, Scaffold) else {}

    @np.errstate(all="ignore")  # The round loop reports an overflow as divergence.
    def aggregate(
        self, weights: Weights, moments: Moments, replies: list[Reply], number: int
    ) -> tuple[Weights, Moments]:
        """The `number`th aggregation."""
        if self.name in ("median", "trimmed-mean"):
            return self.rule(weights, moments, replies, number)
        learnt = self._learnt(weights)
        if self.name == "krum":
            merged, replies = self._krum(learnt, replies, number)
        else:
            merged, moments = self.rule(learnt, moments, replies, number) if learnt else ({}, moments)
        # A server optimizer can push a running variance below zero, so buffers are only averaged.
        buffers = [{name: w for name, w in reply.weights.items() if name not in learnt} for reply in replies]
        return weighted_mean(buffers, [reply.size for reply in replies]) | merged, moments

    def _krum(self, learnt: Weights, replies: list[Reply], number: int) -> tuple[Weights, list[Reply]]:
        """Flower does not say whom it chose, so each update carries a marker too faint to sway the choice."""
        markers = _FAINT * np.eye(len(replies))
        marked = [replace(r, weights=r.weights | {_MARKER: m}) for r, m in zip(replies, markers, strict=True)]
        merged, _ = self.rule(learnt | {_MARKER: markers[0]}, {}, marked, number)
        return merged, list(compress(replies, merged.pop(_MARKER)))

    def _learnt(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.trainable if name in weights}


def make_strategy(spec: Spec, model: nn.Module, shape: Shape, all_rows: int, cache: Cache | None = None) -> Strategy:
    """A baseline is a federation that shares nothing, and whose clients keep their optimizer."""
    descent = OptimizerConfig(spec.optimizer, spec.lr, spec.momentum, spec.weight_decay, spec.adam_eps)
    stopping = StoppingRule(spec.client_patience, spec.client_min_delta, spec.client_threshold)
    trainable = modules.trainable(model)
    fingerprint = ""
    rule: ServerRule
    if callable(spec.strategy) or ":" in spec.strategy:
        given = spec.strategy
        cache = cache or Cache()
        factory = (
            given if callable(given) else cache.anew(("strategy", given), partial(load_named, given, "--strategy"))
        )
        rule = UserRule(factory, spec.param, modules.to_arrays(trainable), spec.seed)
        rule.check(spec.cohort_size(spec.clients))
        # Code that has travelled to another machine can hash differently.
        mu = rule.mu
        own = rule.fingerprint
        fingerprint = cache(("strategy's fingerprint", given, repr(spec.param)), lambda: own)
    else:
        rule = _built_in(spec, descent, all_rows)
        mu = spec.param.get("mu", 0)
    descent = replace(descent, mu=mu)
    recipe = TrainConfig(descent, spec.batch_size, spec.local_epochs, spec.is_baseline, spec.local_steps, stopping)
    personal = frozenset(_personal(spec, model, shape))
    return Strategy(rule, recipe, tuple(trainable), personal, str(spec.strategy), fingerprint)


def _built_in(spec: Spec, descent: OptimizerConfig, all_rows: int) -> ServerRule:
    if spec.strategy == "scaffold":
        return Scaffold(spec.param["eta"], all_rows)
    if spec.strategy == "fednova":
        return FedNova(descent)
    if spec.strategy == "krum" and spec.clients < spec.fewest_updates:
        raise InputError(
            f"krum needs {spec.fewest_updates} clients in a round, and has {spec.clients}: at least 2 × malicious + 3, "
            "and as many as it keeps. Raise --clients, or lower --param malicious or keep."
        )
    return flower_rule(str(spec.strategy), spec.param)


def _personal(spec: Spec, model: nn.Module, shape: Shape) -> list[str]:
    if spec.strategy == "fedper":
        return _personal_layers(model, shape, spec.param["personal_layers"])
    if spec.strategy == "fedbn":
        norms = {name for name, layer in model.named_modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)}
        if not norms:
            raise InputError(
                "fedbn keeps BatchNorm layers at the clients, and this model has none. "
                "Choose a --model that has, such as cifar100-cnn or resnet18."
            )
        return [name for name in modules.tensors(model) if name.rpartition(".")[0] in norms]
    return list(modules.tensors(model)) if spec.is_baseline else []


def _personal_layers(model: nn.Module, shape: Shape, wanted: int | list[str]) -> list[str]:
    layers = layers_in_order(model, shape)
    names = list(modules.tensors(model))
    if isinstance(wanted, int):
        last = layers[max(len(layers) - wanted, 0) :]
        personal = [name for name in names if name.rpartition(".")[0] in last]
    else:
        for layer in wanted:
            if not any(name.startswith(f"{layer}.") for name in names):
                raise InputError(f'The model has no layer "{layer}" with weights. {suggest(layer, layers)}')
        personal = [name for name in names if name.startswith(tuple(f"{layer}." for layer in wanted))]
    if modules.trainable(model).keys() <= set(personal):
        raise InputError(
            f"personal_layers leaves none of the model's {len(layers)} layers to share. "
            "Choose fewer, or --strategy local."
        )
    return personal
