"""Threads, for work in NumPy and Arrow, which release the interpreter's lock while they compute."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], threads: int
) -> Iterator[Output]:
    """Yield each item's result, or raise its error, in the items' order.

    No more than `threads` items are begun ahead of the caller, so one that stops early has wasted little.
    """
    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Output]] = deque()
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) == threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
