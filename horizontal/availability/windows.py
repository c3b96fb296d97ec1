"""Parsing `--available`, which gives the rounds in which a client is available."""

import math
import re
from collections import defaultdict

from ...shared.errors import InputError

# A first and a last round. Either may be infinite.
Window = tuple[float, float]
_FORM = re.compile(r"(\d{1,9}(?:,\d{1,9})*):(?:(\d{1,9})(-\d{0,9})?|(start|middle|end|never))")


def normalize_windows(texts: list[str], rounds: int) -> list[str]:
    """Rewrite the flags as one client and one span of numbers each.

    Otherwise `end` would come to mean other rounds when a run is extended.
    """
    first_rounds = {"start": 1, "middle": max(rounds // 2, 1), "end": max(rounds - 1, 1)}
    windows = set()
    for text in texts:
        match = _FORM.fullmatch(re.sub(r"\s", "", text).replace("–", "-").lower())
        if not match:
            raise InputError(
                f'--available takes CLIENT:FIRST-LAST, not "{text}". Write 0:1-2, 0:5- for all rounds from 5, '
                "1,2:3 for two clients, or 0:start, 0:middle, 0:end or 0:never."
            )
        clients, first, last, name = match.groups()
        if name:
            span = f"{first_rounds[name]}-{first_rounds[name] + 1}" if name in first_rounds else name
        else:
            span = f"{int(first)}{last or f'-{int(first)}'}"
            if not 1 <= int(first) <= _parse_span(span)[1]:
                raise InputError(f'In --available "{text}", rounds count from 1, and the first comes first.')
        windows |= {(int(client), span) for client in clients.split(",")}
    return [f"{client}:{span}" for client, span in sorted(windows)]


def by_client(windows: list[str]) -> dict[int, list[Window]]:
    """Parse what `normalize_windows` gave into each client's spans."""
    spans = defaultdict(list)
    for window in windows:
        client, _, span = window.partition(":")
        spans[int(client)].append(_parse_span(span))
    return dict(spans)


def _parse_span(text: str) -> Window:
    first, _, last = text.partition("-")
    return (math.inf if first == "never" else int(first)), (int(last) if last else math.inf)
