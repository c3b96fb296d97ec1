"""The label holder's side of matching IDs with a party, by private set intersection."""

import secrets
from dataclasses import dataclass

import numpy as np

from ....shared.arrays import Array, Rows
from .. import psi
from ..messages import MAX_IDS
from .sessions import PartySession


@dataclass(frozen=True)
class IdMatch:
    """Which of the label holder's IDs one party has.

    Attributes:
        positions: For each of the label holder's IDs, its position among the party's points, or -1.
        party_ids: The number of IDs that the party has.
    """

    positions: Rows
    party_ids: int

    @property
    def found(self) -> Array:
        """Whether the party has each of the label holder's IDs."""
        return self.positions >= 0

    def chosen_bits(self, rows: Rows) -> Array:
        """Name these IDs to the party by one bit for each of its points, so that not even a matched ID is sent."""
        is_chosen = np.zeros(self.party_ids, bool)
        is_chosen[self.positions[rows]] = True
        return np.packbits(is_chosen)


class IdMatcher:
    """Matches one list of IDs with each party, only once for each `join` process.

    Args:
        ids: The label holder's IDs.
        purpose: "train" or "predict".
        padded_size: The number of IDs that parties are told of. Made-up IDs fill the list up to it.
    """

    def __init__(self, ids: list[str], purpose: str, padded_size: int) -> None:
        self._ids = ids
        self._purpose = purpose
        self._size = padded_size
        self._latest: dict[str, tuple[str, IdMatch]] = {}

    def match(self, session: PartySession) -> IdMatch:
        """Return the match with this party, which must have agreed to a proposal for this purpose."""
        if session.name in self._latest:
            token, match = self._latest[session.name]
            if token == session.token:
                return match
        match = self._intersect(session)
        self._latest[session.name] = (session.token, match)
        return match

    def _intersect(self, session: PartySession) -> IdMatch:
        session.request("match", purpose=self._purpose)
        with session.reply() as reply:
            party_ids = reply.integer("ids", 0, MAX_IDS)

        blinder = psi.Blinder()
        order = psi.secret_permutation(self._size)
        padded = self._ids + [secrets.token_hex(16) for _ in range(self._size - len(self._ids))]
        own_points = np.empty((self._size, psi.POINT_BYTES), np.uint8)
        party_points = np.empty((party_ids, psi.POINT_BYTES), np.uint8)
        for start in range(0, max(self._size, party_ids), psi.POINTS_PER_MESSAGE):
            chunk = slice(start, start + psi.POINTS_PER_MESSAGE)
            rows = order[chunk]
            session.request("points", purpose=self._purpose, points=blinder.blind_ids(padded[row] for row in rows))
            with session.reply() as reply:
                returned = reply.array("yours", np.uint8, len(rows), psi.POINT_BYTES)
                psi.check_points(returned)
                own_points[rows] = returned
                offered = reply.array("mine", np.uint8, len(party_points[chunk]), psi.POINT_BYTES)
                party_points[chunk] = blinder.blind_points(offered)

        positions = psi.find_points(own_points[: len(self._ids)], party_points)
        if positions is None:
            raise session.dismiss("sent the same point twice")
        return IdMatch(positions, party_ids)
