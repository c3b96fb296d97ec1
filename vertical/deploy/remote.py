"""A party as the server sees it: the IDs that they share, and a `Party` at the other end of a link."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...shared.arrays import Array, Rows
from ...shared.errors import DivergedError
from ...shared.training.accel.stack import Copies
from . import psi
from .hub import Link
from .wire import MOST_IDS, MOST_NUMBERS, sound


@dataclass(frozen=True)
class Match:
    """`places` has, for each of the server's IDs, its place among the `offered` points of the party, or -1."""

    places: Rows
    offered: int

    def chosen(self, rows: Rows) -> Array:
        """Which of the party's points these are, a bit each. No ID crosses, not even one that matched."""
        return np.packbits(np.bincount(self.places[rows], minlength=self.offered) > 0)


def intersect(link: Link, ids: list[str], size: int, purpose: str) -> Match:
    """Made-up IDs fill the set up to `size`, so that its length does not tell how many rows have a label."""
    blinder = psi.Blinder()
    order = psi.shuffled(size)
    padded = [*ids, *(secrets.token_hex(16) for _ in range(size - len(ids)))]
    link.ask("match", purpose=purpose, ids=size)
    with link.answer() as answer:
        offered = answer.number("ids", 0, MOST_IDS)
    mine = np.empty((size, psi.POINT), np.uint8)
    theirs = np.empty((offered, psi.POINT), np.uint8)
    for start in range(0, max(size, offered, 1), psi.CHUNK):
        chunk = slice(start, start + psi.CHUNK)
        link.ask("points", points=blinder.blind(padded[place] for place in order[chunk]))
        with link.answer() as answer:
            mine[order[chunk]] = psi.checked(answer.array("yours", np.uint8, len(order[chunk]), psi.POINT))
            theirs[chunk] = blinder.again(answer.array("mine", np.uint8, len(theirs[chunk]), psi.POINT))
    if (places := psi.places(mine[: len(ids)], theirs)) is None:
        raise link.dismiss("sent the same point twice")
    return Match(places, offered)


class Remote:
    """Of one training. What needs no answer rides on the next question, so that a step is one round trip."""

    def __init__(self, link: Link, width: int) -> None:
        self._link = link
        self._width = width
        self._riders = dict[str, Any]()

    def announce(self, which: Copies, rows: Tensor) -> None:
        self._rows = rows.shape[1]
        self.ask("forward", rows=rows[0].numpy())

    def forward(self) -> Tensor:
        return self._embedding(self._rows)[None, None]

    def backward(self, gradient: Tensor) -> None:
        if not sound(gradient.numpy()):
            raise DivergedError("Training diverged. Lower --lr.")
        self._riders["gradient"] = gradient[0, 0].numpy()

    def embed(self, which: Copies, rows: Tensor) -> Tensor:
        return self.fetch("embed", rows[0].numpy())[None, None]

    def fetch(self, kind: str, rows: Rows) -> Tensor:
        """The embeddings of any number of rows."""
        parts = [torch.empty(0, self._width)]
        most = MOST_NUMBERS // self._width
        for start in range(0, len(rows), most):
            self.ask(kind, rows=(chunk := rows[start : start + most]))
            parts.append(self._embedding(len(chunk)))
        return torch.cat(parts)

    def keep(self, which: Copies) -> None:
        self._riders["keep"] = True

    def restore(self) -> None:
        self.ask("restore")
        self.wait()

    def ask(self, kind: str, **parts: Any) -> None:
        riders = self._riders
        self._riders = {}
        self._link.ask(kind, **riders, **parts)

    def wait(self) -> None:
        with self._link.answer():
            pass

    def _embedding(self, rows: int) -> Tensor:
        with self._link.answer() as answer:
            if answer.facts.get("diverged"):  # It would again, if it joined again.
                raise DivergedError(f"The encoder of {self._link.name} diverged. Lower --lr.")
            return torch.from_numpy(answer.array("embedding", np.float32, rows, self._width))
