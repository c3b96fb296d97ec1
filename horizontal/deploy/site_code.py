"""The model and the strategy that a site runs: built-in ones, or its own copies of the server's.

A site never runs code that the server names.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from ...shared.errors import InputError, printable
from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import recorded_task
from ...shared.user_code import anchored
from ..identity import require_servers_code
from ..models import loading as models
from ..regression.families import family_of
from ..strategies.base import Strategy
from ..strategies.flower_client import SITE_STRATEGIES
from ..strategies.loading import build_own, find_strategy
from ..strategies.registry import BUILT_IN
from .spec import JoinSpec


class SiteCode:
    """Loads the site's `--model` and `--strategy`, and builds what the server's setup asks for."""

    def __init__(self, spec: JoinSpec) -> None:
        self._spec = spec
        is_network = spec.model and not family_of(spec.model)
        self._model_factory = models.find_factory(spec.model) if is_network else None
        self._strategy_factory: Callable[..., Any] | None = find_strategy(spec.strategy) if spec.strategy else None

    def model_name(self, setup: Json) -> str:
        """Return what the site's folder records as its model, so that `predict` finds the site's own copy."""
        own = self._spec.model
        if callable(own):
            return f"<{getattr(own, '__name__', 'model')}>"
        return anchored(own or setup["details"]["spec"]["model"])

    def model(self, setup: Json) -> nn.Module:
        """Build the untrained model, or raise if the site does not have the server's."""
        details = setup["details"]
        servers_model = details["spec"]["model"]
        is_built_in = models.is_built_in(servers_model)
        if family_of(self._spec.model):
            raise other_model_error(servers_model)
        if self._model_factory is None and not is_built_in:
            raise InputError(f"The server trains a model of its own, {_shown(servers_model)}. Pass it as --model.")
        if self._model_factory and not (is_built_in and self._spec.model == servers_model):
            require_servers_code("model", details["code"], self._model_factory)
        factory = self._model_factory or models.find_factory(servers_model)
        data = details["data"]
        return models.build(factory, tuple(data["shape"]), recorded_task(data).n_outputs, details["spec"]["seed"])

    def strategy(self, setup: Json) -> Strategy:
        """Build the strategy's client half, or raise if the site does not have the server's."""
        servers_strategy = setup["details"]["spec"]["strategy"]
        own = self._strategy_factory
        if own and own is not BUILT_IN.get(servers_strategy):
            require_servers_code("strategy", setup["details"]["code"], own)
        client_half = setup["strategy"]
        if client_half["built_in"]:
            return SITE_STRATEGIES[client_half["built_in"]].build(client_half["param"])
        strategy = build_own(own, client_half["param"]) if own else None
        if strategy is None:
            raise InputError(
                f"The server trains with a strategy of its own, {_shown(servers_strategy)}. Pass it as --strategy."
            )
        return strategy


def other_model_error(servers_model: str) -> InputError:
    """Return the error for a site whose --model is of another kind than the server's."""
    return InputError(f"The server's model is {_shown(servers_model)}, and --model names another. Leave it out.")


def _shown(reference: str) -> str:
    """Return the server's FILE.py:NAME without its folder, which means nothing at a site."""
    return printable(Path(reference).name)
