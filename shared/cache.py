"""What several runs have in common, made once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


class Cache:
    """A forked worker shares what was made. Any other here starts empty, which is quicker than sending it all."""

    def __init__(self, contents: dict[Hashable, Any] | None = None) -> None:
        self._made = dict(contents or {})
        self._afar = contents is not None

    def contents(self) -> dict[Hashable, Any]:
        """For a memo on another machine, which cannot read this one's files."""
        return self._made

    def anew(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Made each time. The first is kept for other machines."""
        return make() if key in self._made and not self._afar else self(key, make)

    def __call__(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return cast(Value, self._made[key])

    def __reduce__(self) -> tuple[type["Cache"], tuple[()]]:
        return Cache, ()
