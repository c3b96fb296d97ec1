"""A party on another machine, with the interface that the training loop expects of a local one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....shared.arrays import Rows
from ....shared.errors import DivergedError
from ...splitnn.learner import Copies
from ..messages import MAX_NUMBERS, is_bounded
from .sessions import PartySession


class RemoteParty:
    """Implements `PartyInterface` for a single training by sending requests to a party.

    Whatever needs no reply, such as a gradient, is attached to the next request, so a step takes one round trip.
    """

    def __init__(self, session: PartySession, embedding_size: int) -> None:
        self._session = session
        self._embedding_size = embedding_size
        self._attachments: dict[str, Any] = {}
        self._batch_size = 0

    def announce(self, copies: Copies, rows: Tensor) -> None:
        self._batch_size = rows.shape[1]
        self.request("forward", rows=rows[0].numpy())

    def forward(self) -> Tensor:
        return self._receive_embeddings(self._batch_size)[None, None]

    def backward(self, gradient: Tensor) -> None:
        if not is_bounded(gradient.numpy()):
            raise DivergedError("Training diverged. Lower --lr.")
        self._attachments["gradient"] = gradient[0, 0].numpy()

    def embed(self, copies: Copies, rows: Tensor) -> Tensor:
        return self.fetch_embeddings("embed", rows[0].numpy())[None, None]

    def keep(self, copies: Copies) -> None:
        self._attachments["keep"] = True

    def restore(self) -> None:
        self.request("end fold")
        self._session.wait()

    def request(self, kind: str, **parts: Any) -> None:
        """Send a request, together with what has been waiting for one."""
        attachments = self._attachments
        self._attachments = {}
        self._session.request(kind, **attachments, **parts)

    def fetch_embeddings(self, kind: str, rows: Rows) -> Tensor:
        """Return the embeddings of any number of rows, in as many requests of this kind as they need."""
        chunks = [torch.empty(0, self._embedding_size)]
        rows_per_request = MAX_NUMBERS // self._embedding_size
        for start in range(0, len(rows), rows_per_request):
            chunk = rows[start : start + rows_per_request]
            self.request(kind, rows=chunk)
            chunks.append(self._receive_embeddings(len(chunk)))
        return torch.cat(chunks)

    def _receive_embeddings(self, row_count: int) -> Tensor:
        with self._session.reply() as reply:
            # This ends the run, since the encoder would diverge again if the party rejoined.
            if reply.values.get("diverged"):
                raise DivergedError(f"The encoder of {self._session.name} diverged. Lower --lr.")
            return torch.from_numpy(reply.array("embedding", np.float32, row_count, self._embedding_size))
