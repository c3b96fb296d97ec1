"""A feature party's answers to the server's questions."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...shared.arrays import Array, Rows
from ...shared.progress import ProgressDisplay
from ..data.cohort import FEWEST_ROWS
from ..inference.prediction import nameless
from ..inference.recognition import unseen_notes
from ..inference.saved import Member
from ..splitnn.learner import ONE
from . import psi
from .holding import Holding
from .plan import Plan
from .seat import Seat
from .spec import JoinSpec
from .wire import MOST_IDS, MOST_NUMBERS, MalformedError, Message, sound

Parts = dict[str, Any]


@dataclass
class _Offer:
    """This party's side of one intersection. `rows` are places among `ids`, in the order in which they are offered."""

    ids: list[str]
    rows: Rows
    asked: int
    blinder: psi.Blinder = field(default_factory=psi.Blinder)
    sent: int = 0

    def chosen(self, message: Message) -> Rows:
        """In the order of the IDs, which is the server's too."""
        bits = np.unpackbits(message.array("chosen", np.uint8, -(-len(self.rows) // 8)), count=len(self.rows))
        return np.sort(self.rows[bits > 0])


class Guest:
    """It answers a question only in its turn: no embedding leaves before a plan that the party has agreed to."""

    def __init__(self, holding: Holding, spec: JoinSpec, stack: ExitStack) -> None:
        self._holding = holding
        self._spec = spec
        self._stack = stack
        self._say = ProgressDisplay(spec.progress).say
        self.seat: Seat | None = None
        self.predicted = 0
        self._offers: dict[str, _Offer] = {}
        self._offer: _Offer | None = None
        self._new: tuple[Member, pd.DataFrame] | None = None
        self._picked: tuple[Member, pd.DataFrame] | None = None
        self._sent: int | None = None  # The rows of the batch whose gradient is due.

    def answer(self, message: Message) -> Parts:
        turns: dict[str, Callable[[Message], Parts | None]] = {
            "hello": self._hello,
            "match": self._match,
            "points": self._points,
            "plan": self._plan,
            "begin": self._begin,
            "forward": self._forward,
            "embed": self._embed,
            "commit": lambda _: self._seated.commit(),
            "restore": lambda _: self._seated.restore(),
            "pick": self._pick,
            "predict": self._predict,
        }
        if message.kind not in turns:
            raise MalformedError("it is of an unknown kind")
        sent = self._sent
        self._sent = None
        if "gradient" in message.arrays:
            gradient = message.array("gradient", np.float32, sent or 0, self._seated.plan.settings.embedding)
            if not sent:
                raise MalformedError("it has a gradient that is not due")
            self._seated.party.backward(torch.from_numpy(gradient)[None, None])
        if message.facts.get("keep"):
            self._seated.party.keep(ONE)
        return turns[message.kind](message) or {}

    @property
    def _seated(self) -> Seat:
        if not self.seat:
            raise MalformedError("it comes out of turn")
        return self.seat

    def _hello(self, message: Message) -> None:
        run = message.facts.get("run")
        if not isinstance(run, str) or not re.fullmatch("[0-9a-f]{16}", run):
            raise MalformedError("it names no run")
        if not self.seat or self.seat.run != run:
            self._stack.close()
            self.seat = Seat(self._holding, self._spec, run, self._stack)
        if message.facts.get("begun"):
            self.seat.reopen()

    def _match(self, message: Message) -> Parts:
        purpose = "predict" if message.facts.get("purpose") == "predict" else "train"
        roster = self._holding.roster
        rows = np.arange(len(self._holding.roster.ids))
        if purpose == "predict":
            member = self._seated.member()
            source = self._holding.source if self._spec.predict is None else self._spec.predict
            roster, frame, rows = self._holding.to_predict(source, member)
            self._new = member, frame
            for note in [*unseen_notes(member.features, frame), *nameless([roster])]:
                ProgressDisplay(True).say(note)
        asked = message.number("ids", 1, MOST_IDS)
        self._offer = self._offers[purpose] = _Offer(roster.ids.tolist(), rows[psi.shuffled(len(rows))], asked)
        self._say(f"Matching {len(rows):,} IDs privately with the server's {asked:,}, to {purpose}.")
        return {"ids": len(rows)}

    def _points(self, message: Message) -> Parts:
        if not (offer := self._offer):
            raise MalformedError("it comes out of turn")
        due = min(max(offer.asked - offer.sent, 0), psi.CHUNK)
        yours = offer.blinder.again(message.array("points", np.uint8, due, psi.POINT))
        rows = offer.rows[offer.sent : offer.sent + psi.CHUNK]
        offer.sent = offer.sent + psi.CHUNK
        return {"yours": yours, "mine": offer.blinder.blind(offer.ids[row] for row in rows)}

    def _plan(self, message: Message) -> None:
        if "train" not in self._offers or len(rows := self._offers["train"].chosen(message)) < FEWEST_ROWS:
            raise MalformedError("it has too few rows")
        self._seated.agree(Plan.read(message), rows)

    def _begin(self, message: Message) -> None:
        plan = self._seated.plan
        fold = message.number("fold", 1, plan.trainings)
        epoch = message.number("epoch", 0, plan.settings.epochs or 1)
        self._say(f"Training{f' fold {fold}' * (plan.trainings > 1)}{f', after epoch {epoch}' * (epoch > 0)}.")
        self._seated.begin(fold, epoch)

    def _forward(self, message: Message) -> Parts:
        seat = self._seated
        rows = self._rows(message, self._seated.rows)
        self._sent = len(rows)
        seat.party.announce(ONE, rows[None])
        return _embedding(seat.party.forward()[0, 0].numpy())

    def _embed(self, message: Message) -> Parts:
        return _embedding(self._seated.party.embed(ONE, self._rows(message, self._seated.rows)[None])[0, 0].numpy())

    def _pick(self, message: Message) -> None:
        if not self._new or "predict" not in self._offers:
            raise MalformedError("it comes out of turn")
        rows = (offer := self._offers["predict"]).chosen(message)
        self._seated.agree_to_predict({offer.ids[row] for row in rows})
        self._picked = (self._new[0], self._new[1].take(rows))
        self.predicted = len(rows)

    def _predict(self, message: Message) -> Parts:
        if not self._picked:
            raise MalformedError("it comes out of turn")
        member, frame = self._picked
        return _embedding(member.embed(frame.take(self._rows(message, len(frame)).numpy())).numpy())

    def _rows(self, message: Message, count: int) -> torch.Tensor:
        return torch.from_numpy(message.rows(count, min(count, MOST_NUMBERS)))


def _embedding(values: Array) -> Parts:
    return {"embedding": values} if sound(values) else {"diverged": True}
