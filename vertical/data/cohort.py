"""The rows that all parties have and that have a label."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from ...datasets.tables.identifiers import hashes_of
from ...shared.arrays import Array, Rows, sha256
from ...shared.storage.run_folder import Json
from ..target import Target
from .inputs import prepare_inputs

MIN_ROWS = 30


@dataclass(frozen=True)
class Cohort:
    """`ids` has row numbers where there is no ID. `id_columns` and `matching` are by table, the others by party."""

    name: str
    frames: dict[str, pd.DataFrame]
    label: str
    target: Target
    labels: Array
    prepare: Callable[[pd.DataFrame, Rows], Array] = prepare_inputs
    ids: "pd.Index[str] | pd.Index[int] | None" = None
    id_columns: dict[str, str] = field(default_factory=dict)
    matching: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lengths: dict[str, list[int]] = field(default_factory=dict)
    holder: str | None = None  # The party that has the labels too.
    groups: Rows | None = None  # Rows with the same number stay in one fold.
    conventions: dict[str, Json] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, list[str]]:
        return {party: list(frame.columns) for party, frame in self.frames.items()}

    def fingerprint(self) -> str:
        hashes = {party: hashes_of(frame) for party, frame in self.frames.items()}
        meaning = hashes_of(pd.DataFrame({"words": [str(self.columns), str(self.target), str(self.matching)]}))
        rest = {"labels": self.labels, "ids": hashes_of(pd.DataFrame({"ids": self.ids})), "meaning": meaning}
        rest |= {} if self.groups is None else {"groups": self.groups}
        return sha256({f"party {party}": one for party, one in hashes.items()} | rest)[:16]


# Former names, until their importers have moved.
FEWEST_ROWS = MIN_ROWS
