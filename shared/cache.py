"""A cache of what the runs of a study have in common, such as their data and networks."""

from collections.abc import Callable, Hashable
from typing import Any, cast


class Cache:
    """Values that are computed once per key: `cache(key, make)`.

    A forked worker inherits the values. A pickled cache arrives without them, because making them again is quicker
    than sending them; only those stored with `pinned` travel.

    Args:
        contents: The `contents()` of a cache on another machine, whose files this one cannot read.
    """

    def __init__(self, contents: dict[Hashable, Any] | None = None) -> None:
        self._values = dict(contents or {})
        self._is_remote = contents is not None
        self._pinned_keys: set[Hashable] = set()

    def __call__[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._values:
            self._values[key] = make()
        return cast(Value, self._values[key])

    def contents(self) -> dict[Hashable, Any]:
        """Return all values, from which to build the cache on another machine."""
        return self._values

    def anew[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Make a value from files each time. The first is kept for other machines, which lack the files."""
        if key in self._values and not self._is_remote:
            return make()
        return self(key, make)

    def pinned[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return a small value on which all processes must agree, and which therefore survives pickling."""
        value = self(key, make)
        self._pinned_keys.add(key)
        return value

    def __getstate__(self) -> dict[str, Any]:
        pinned = {key: self._values[key] for key in self._pinned_keys}
        return {"_values": pinned, "_is_remote": False, "_pinned_keys": self._pinned_keys}
