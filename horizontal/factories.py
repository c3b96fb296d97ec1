"""Finding the classes or functions that --model and --strategy name, and identifying those that are a user's."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..shared.cache import Cache
from ..shared.errors import FlkitError
from ..shared.user_code import with_absolute_path
from .identity import UserCode
from .models import loading as models
from .models.architectures import Factory
from .spec import Spec
from .strategies.loading import find_strategy
from .strategies.registry import BUILT_IN


def model_factory(spec: Spec, cache: Cache) -> tuple[Factory, UserCode | None]:
    """Return the model's class or function and, if it is a user's, what identifies it."""

    def load() -> tuple[Factory, UserCode | None]:
        factory = models.find_factory(spec.model or "")
        name = spec.model_dump()["model"]
        return factory, None if models.is_built_in(name) else _identify("model", name, factory, cache)

    return cache(("model factory", spec.model), load)


def strategy_factory(spec: Spec, cache: Cache) -> tuple[Callable[..., Any], UserCode | None]:
    """Return the strategy's class or function and, if it is a user's, what identifies it."""
    if isinstance(spec.strategy, str) and spec.strategy in BUILT_IN:
        return BUILT_IN[spec.strategy], None

    def load() -> tuple[Callable[..., Any], UserCode]:
        factory = find_strategy(spec.strategy)
        return factory, _identify("strategy", spec.model_dump()["strategy"], factory, cache)

    # A Flower strategy may keep state in its module, so each run loads the file again.
    return cache.anew(("strategy factory", spec.strategy), load)


def _identify(option: str, name: str, factory: Callable[..., Any], cache: Cache) -> UserCode:
    """Identify a user's code once for a whole study, whose workers must all use the same mark for it."""
    code = cache.pinned(("code", option, name), partial(UserCode.of, factory))
    file = Path(with_absolute_path(name).rpartition(":")[0])
    if file.is_file():
        content = file.read_bytes()
        is_edited = content != cache.pinned(("file content", name), lambda: content)
        if is_edited and UserCode.of(factory).mark != code.mark:
            raise FlkitError(f"{name} was edited while the study ran. Restore it, or start the study again.")
    return code
