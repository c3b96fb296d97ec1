"""What several runs have in common, made once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


class Memo:
    """A forked worker shares what was made. Any other starts empty, which is quicker than sending it all."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return cast(Value, self._made[key])

    def __reduce__(self) -> tuple[type["Memo"], tuple[()]]:
        return Memo, ()
