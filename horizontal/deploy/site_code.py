"""The model and the strategy that a site runs: built-in ones, or its own copies of the server's.

A site never runs code that the server names. It compares its copies with what the server says of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import nn

from ...shared.errors import InputError, printable
from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import recorded_task
from ...shared.user_code import with_absolute_path
from ..identity import why_not_servers_code
from ..models import loading as models
from ..models.architectures import BY_DATA
from ..regression.families import family_of
from ..strategies.base import Strategy
from ..strategies.flower_client import SITE_STRATEGIES
from ..strategies.loading import build_own, find_strategy
from ..strategies.registry import BUILT_IN
from .spec import JoinSpec


class OptionMismatchError(InputError):
    """One of a site's options does not fit the server's.

    Attributes:
        reason_for_server: The cause in words that quote neither the site's data nor its paths.
    """

    def __init__(self, message: str, reason_for_server: str) -> None:
        super().__init__(message)
        self.reason_for_server = reason_for_server


@dataclass(frozen=True)
class ServerCode:
    """What the server tells the sites of its model and its strategy.

    Attributes:
        model: Its `--model`, without a file's folder. Before the sites agree, it may still be left to their data.
        strategy: Its `--strategy`, without a file's folder.
        digests: Of whichever of the "model" and the "strategy" are a user's. None is for code that cannot be read.
        sites_run_strategy: Whether the strategy is a user's and changes what clients do, so that each needs a copy.
    """

    model: str | None
    strategy: str
    digests: dict[str, str | None]
    sites_run_strategy: bool

    @classmethod
    def in_setup(cls, setup: Json) -> Self:
        """Read it from the setup of a run that has begun."""
        details = setup["details"]
        sites_run_strategy = "strategy" in setup and not setup["strategy"]["built_in"]
        return cls(details["spec"]["model"], details["spec"]["strategy"], details.get("code", {}), sites_run_strategy)


def without_folders(record: Json) -> Json:
    """Return a record whose `spec` names a user's files without their folders, which are no business of a site's."""
    spec = record["spec"]
    names = {option: _without_folder(spec[option]) for option in ("model", "strategy") if spec[option]}
    return record | {"spec": spec | names}


class SiteCode:
    """Loads the site's `--model` and `--strategy`, checks them, and builds what the server's setup asks for."""

    def __init__(self, spec: JoinSpec) -> None:
        self._spec = spec
        is_network = spec.model and not family_of(spec.model)
        self._model_factory = models.find_factory(spec.model) if is_network else None
        self._strategy_factory: Callable[..., Any] | None = find_strategy(spec.strategy) if spec.strategy else None
        self._accepted: list[ServerCode] = []

    def check(self, server: ServerCode) -> None:
        """Raise `OptionMismatchError` unless this site has the model and the strategy that the server needs it to."""
        # Training may change the values that a user's code refers to, so its first comparison stands.
        if server not in self._accepted:
            self._check_model(server)
            self._check_strategy(server)
            self._accepted.append(server)

    def references(self, setup: Json) -> dict[str, str]:
        """Return what the site's folder records as its model and strategy, so that `predict` finds its own copies."""
        references = {}
        for option in ("model", "strategy"):
            own = getattr(self._spec, option)
            servers = setup["details"]["spec"][option]
            if not own or option not in setup["details"]["code"]:
                references[option] = servers
            elif callable(own):
                references[option] = f"<{getattr(own, '__name__', option)}>"
            else:
                references[option] = with_absolute_path(own)
        return references

    def model(self, setup: Json) -> nn.Module:
        """Build the untrained model, for a setup that has passed `check`."""
        details = setup["details"]
        factory = self._model_factory or _built_in_model(details["spec"]["model"])
        data = details["data"]
        return models.build(factory, tuple(data["shape"]), recorded_task(data).n_outputs, details["spec"]["seed"])

    def strategy(self, setup: Json) -> Strategy:
        """Build the strategy's client half, for a setup that has passed `check`."""
        client_half = setup["strategy"]
        if client_half["built_in"]:
            return SITE_STRATEGIES[client_half["built_in"]].build(client_half["param"])
        strategy = build_own(self._strategy_factory, client_half["param"]) if self._strategy_factory else None
        if strategy is None:
            raise _missing_code("strategy", setup["details"]["spec"]["strategy"])
        return strategy

    def _check_model(self, server: ServerCode) -> None:
        own = self._spec.model
        if server.model and not models.is_built_in(server.model):
            if self._model_factory is None:
                raise _missing_code("model", server.model)
            _require_same_code("model", server, self._model_factory)
            return
        is_network_by_name = self._model_factory and isinstance(own, str) and models.is_built_in(own)
        # A network that is left to the data may yet turn out to be the one that this site names.
        if own and own != server.model and not (server.model in BY_DATA and is_network_by_name):
            raise _unwanted_code("model", server.model or "a built-in one")

    def _check_strategy(self, server: ServerCode) -> None:
        own = self._strategy_factory
        if own is None:
            if server.sites_run_strategy:
                raise _missing_code("strategy", server.strategy)
        elif "strategy" in server.digests:
            _require_same_code("strategy", server, own)
        elif own is not BUILT_IN.get(server.strategy):
            raise _unwanted_code("strategy", server.strategy)


def _built_in_model(name: str) -> Callable[..., Any]:
    """Return the factory of a model that the server names. A file or a module is never loaded on its word."""
    if not models.is_built_in(name):
        raise _missing_code("model", name)
    return models.find_factory(name)


def _require_same_code(option: str, server: ServerCode, factory: Callable[..., Any]) -> None:
    if message := why_not_servers_code(option, server.digests.get(option), factory):
        raise OptionMismatchError(message, f"Its --{option} is not the same code as the server's, or cannot be read.")


def _missing_code(option: str, servers: str) -> OptionMismatchError:
    return OptionMismatchError(
        f"The server trains with a {option} of its own, {printable(servers)}. Pass it as --{option}.",
        f"It lacks the server's {option}, and must pass a copy as --{option}.",
    )


def _unwanted_code(option: str, servers: str) -> OptionMismatchError:
    return OptionMismatchError(
        f"The server's {option} is {printable(servers)}, and --{option} names another. Leave it out.",
        f"It names another --{option} than the server's.",
    )


def _without_folder(reference: str) -> str:
    source, _, name = reference.rpartition(":")
    return f"{Path(source).name}:{name}" if source.endswith(".py") else reference
