"""A feature party's reply to each kind of request from the server."""

import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ....shared.arrays import Rows
from ....shared.progress import ProgressDisplay
from ....shared.training.isolation import seeded
from ...data.cohort import MIN_ROWS
from ...inference.prediction import missing_id_notes
from ...inference.saved import PartyModel
from ...splitnn.learner import SINGLE_TRAINING
from .. import psi
from ..local_table import LocalTable, NewRows
from ..messages import MAX_IDS, MalformedMessageError, Message, is_bounded
from ..plan import TrainingPlan
from ..spec import VerticalJoinSpec
from . import consent
from .run import PartyRun

ReplyParts = dict[str, Any]

_OUT_OF_TURN = "it comes out of turn"


@dataclass
class _Intersection:
    """This party's side of one private set intersection.

    Attributes:
        rows: The rows on offer, as positions in `ids`, in the shuffled order in which their points are sent.
        server_ids: The number of IDs on the server's side.
        position: How far into both sides' points the exchange has come.
    """

    ids: list[str]
    rows: Rows
    server_ids: int
    blinder: psi.Blinder = field(default_factory=psi.Blinder)
    position: int = 0

    def exchange_points(self, request: Message) -> ReplyParts:
        """Blind the server's next points again, and add this party's next ones."""
        expected = min(max(self.server_ids - self.position, 0), psi.POINTS_PER_MESSAGE)
        server_points = self.blinder.blind_points(request.array("points", np.uint8, expected, psi.POINT_BYTES))
        rows = self.rows[self.position : self.position + psi.POINTS_PER_MESSAGE]
        self.position += psi.POINTS_PER_MESSAGE
        return {"yours": server_points, "mine": self.blinder.blind_ids(self.ids[row] for row in rows)}

    def matched_rows(self, request: Message) -> Rows:
        """Return the rows that the server has chosen, sorted by ID as they are at the server."""
        packed = request.array("chosen", np.uint8, math.ceil(len(self.rows) / 8))
        is_chosen = np.unpackbits(packed, count=len(self.rows)) > 0
        if is_chosen.sum() > self.server_ids:
            raise MalformedMessageError("it chooses more rows than the server has IDs")
        return np.sort(self.rows[is_chosen])


@dataclass
class _AgreedPrediction:
    """A request for predictions that the user has agreed to. `matched` has its rows once the server has chosen them."""

    request_id: object
    model: PartyModel
    new_rows: NewRows
    matched: pd.DataFrame | None = None


class RequestHandler:
    """Replies to the server's requests, and refuses any that come out of turn.

    Nothing computed from the table, not even its number of IDs, is in a reply before the user has agreed to a proposal.
    """

    def __init__(self, table: LocalTable, spec: VerticalJoinSpec) -> None:
        self._table = table
        self._spec = spec
        self._say = ProgressDisplay(spec.progress).say
        self._folder_lock = ExitStack()
        self.run: PartyRun | None = None
        # Both are by purpose, which is "train" or "predict".
        self._agreed_id_counts: dict[str, int] = {}
        self._intersections: dict[str, _Intersection] = {}
        self._prediction: _AgreedPrediction | None = None
        self._rows_awaiting_gradient = 0
        self._handlers: dict[str, Callable[[Message], ReplyParts | None]] = {
            "hello": self._hello,
            "propose training": self._propose_training,
            "match": self._match,
            "points": self._points,
            "plan": self._plan,
            "begin fold": self._begin_fold,
            "forward": self._forward,
            "embed": self._embed,
            "end epoch": lambda _: self._current_run.save_epoch(),
            "end fold": lambda _: self._current_run.end_fold(),
            "propose prediction": self._propose_prediction,
            "choose rows": self._choose_rows,
            "predict": self._predict,
        }

    @property
    def predicted_rows(self) -> int:
        """The number of this party's rows that the server has chosen to predict."""
        if self._prediction is None or self._prediction.matched is None:
            return 0
        return len(self._prediction.matched)

    def reply(self, request: Message) -> ReplyParts:
        """Carry out a request, and return the parts of its reply."""
        if request.kind not in self._handlers:
            raise MalformedMessageError("it is of an unknown kind")
        with seeded(0):
            self._finish_last_step(request)
            return self._handlers[request.kind](request) or {}

    def open_run(self, run_id: object) -> PartyRun:
        """Return this party's side of the run with this ID. Consent that was given for another run lapses."""
        if not isinstance(run_id, str) or not re.fullmatch("[0-9a-f]{16}", run_id):
            raise MalformedMessageError("it names no run")
        if not self.run or self.run.run_id != run_id:
            self.close()
            self._agreed_id_counts.clear()
            self._intersections.clear()
            self._prediction = None
            self.run = PartyRun(self._table, self._spec, run_id, self._folder_lock)
        return self.run

    def close(self) -> None:
        """Unlock the run's folder."""
        self._folder_lock.close()

    @property
    def _current_run(self) -> PartyRun:
        if not self.run:
            raise MalformedMessageError(_OUT_OF_TURN)
        return self.run

    def _finish_last_step(self, request: Message) -> None:
        """Act on what the server has attached to this request to save a round trip."""
        rows = self._rows_awaiting_gradient
        self._rows_awaiting_gradient = 0
        if "gradient" in request.arrays:
            if not rows:
                raise MalformedMessageError("it has a gradient that is not due")
            gradient = request.array("gradient", np.float32, rows, self._current_run.plan.settings.embedding)
            self._current_run.party.backward(torch.from_numpy(gradient)[None, None])
        if request.values.get("keep"):
            self._current_run.party.keep(SINGLE_TRAINING)

    def _hello(self, request: Message) -> None:
        run = self.open_run(request.values.get("run"))
        if request.values.get("begun"):
            run.require_folder()

    def _propose_training(self, request: Message) -> None:
        server_ids = request.integer("ids", 1, MAX_IDS)
        if "train" not in self._agreed_id_counts:
            self._current_run.ask_consent(TrainingPlan.from_message(request), server_ids)
            self._agreed_id_counts["train"] = server_ids

    def _propose_prediction(self, request: Message) -> None:
        server_ids = request.integer("ids", 1, MAX_IDS)
        request_id = request.values.get("request")
        if self._prediction and self._prediction.request_id == request_id:
            return
        model = self._current_run.load_model()
        source = self._table.source if self._spec.predict is None else self._spec.predict
        new_rows = self._table.read_new_rows(source, model, ignore_checks=self._spec.ignore_checks)
        for note in [*new_rows.notes, *missing_id_notes([new_rows.index])]:
            ProgressDisplay(True).say(note)
        consent.ask_to_predict(server_ids, self._current_run.rebuild, self._spec)
        self._prediction = _AgreedPrediction(request_id, model, new_rows)
        self._agreed_id_counts["predict"] = server_ids
        self._intersections.pop("predict", None)

    def _match(self, request: Message) -> ReplyParts:
        """Start an intersection, with as many of the server's IDs as the user was told of."""
        purpose = str(request.values.get("purpose"))
        if purpose not in self._agreed_id_counts:
            raise MalformedMessageError("it comes before this party's consent")
        if purpose == "predict" and self._prediction:
            ids = self._prediction.new_rows.index.ids
            rows = self._prediction.new_rows.usable
        else:
            ids = self._table.ids
            rows = np.arange(len(ids))
        server_ids = self._agreed_id_counts[purpose]
        self._intersections[purpose] = _Intersection(ids.tolist(), rows[psi.secret_permutation(len(rows))], server_ids)
        self._say(f"Matching {len(rows):,} IDs privately with the server's {server_ids:,}, to {purpose}.")
        return {"ids": len(rows)}

    def _points(self, request: Message) -> ReplyParts:
        return self._intersection(str(request.values.get("purpose"))).exchange_points(request)

    def _plan(self, request: Message) -> None:
        rows = self._intersection("train").matched_rows(request)
        if len(rows) < MIN_ROWS:
            raise MalformedMessageError("it has too few rows")
        self._current_run.accept_plan(TrainingPlan.from_message(request), rows)

    def _begin_fold(self, request: Message) -> None:
        plan = self._current_run.plan
        fold = request.integer("fold", 1, plan.fold_count)
        finished_epochs = request.integer("epoch", 0, plan.settings.epochs or 1)
        notice = f"Training fold {fold}" if plan.fold_count > 1 else "Training"
        if finished_epochs:
            notice += f", after epoch {finished_epochs}"
        self._say(f"{notice}.")
        self._current_run.begin_fold(fold, finished_epochs)

    def _forward(self, request: Message) -> ReplyParts:
        run = self._current_run
        rows = torch.from_numpy(request.rows(run.row_count))
        self._rows_awaiting_gradient = len(rows)
        run.party.announce(SINGLE_TRAINING, rows[None])
        return _embedding_reply(run.party.forward()[0, 0])

    def _embed(self, request: Message) -> ReplyParts:
        run = self._current_run
        rows = torch.from_numpy(request.rows(run.row_count))
        return _embedding_reply(run.party.embed(SINGLE_TRAINING, rows[None])[0, 0])

    def _choose_rows(self, request: Message) -> None:
        if not self._prediction:
            raise MalformedMessageError(_OUT_OF_TURN)
        rows = self._intersection("predict").matched_rows(request)
        self._prediction.matched = self._prediction.new_rows.frame.take(rows)
        self._current_run.start_awaiting_end()

    def _predict(self, request: Message) -> ReplyParts:
        if not self._prediction or self._prediction.matched is None:
            raise MalformedMessageError(_OUT_OF_TURN)
        matched = self._prediction.matched
        return _embedding_reply(self._prediction.model.embed(matched.take(request.rows(len(matched)))))

    def _intersection(self, purpose: str) -> _Intersection:
        if purpose not in self._intersections:
            raise MalformedMessageError(_OUT_OF_TURN)
        return self._intersections[purpose]


def _embedding_reply(embedding: Tensor) -> ReplyParts:
    values = embedding.numpy()
    return {"embedding": values} if is_bounded(values) else {"diverged": True}
