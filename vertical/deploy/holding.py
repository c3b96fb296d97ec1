"""The one table that a role holds, and its share of the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import nn

from ...datasets.tables.features.encoder import Features
from ...datasets.tables.identifiers import row_groups
from ...datasets.tables.reader import Table
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ..data.alignment import Roster
from ..data.sources import Mentions, Source, among, lengths_of, ordered, read
from ..inference.recognition import require_columns, typed_columns
from ..inference.saved import Member
from ..splitnn.networks import OwnEncoder, own_encoders
from .spec import JoinSpec, ServeSpec
from .wire import MOST_IDS


@dataclass(frozen=True)
class Holding:
    name: str
    source: Source
    table: Table
    roster: Roster
    id_column: str
    label: str | None
    columns: list[str]
    header: bool
    encoder: OwnEncoder | None

    @classmethod
    def read(cls, name: str, source: Source, spec: ServeSpec | JoinSpec) -> "Holding":
        options = {"--id": spec.id, "--categorical": spec.categorical, "--drop": spec.drop}
        id_, categorical, drop = (Mentions.parse(flag, words, [name]) for flag, words in options.items())
        text = [*id_.words(name), *categorical.words(name), *drop.words(name)]
        if isinstance(spec, ServeSpec) and spec.classes:  # Among numbers, a class "unknown" would be read as a gap.
            text.append(spec.label)
        table = read(name, source, header=spec.header, text=text)
        for mentions in (id_, categorical, drop):
            mentions.require({name: table})
        id_column = id_.one(name, table)
        label = table.column(spec.label, "--label") if isinstance(spec, ServeSpec) else None
        if label == id_column:
            raise InputError(f'--label cannot be "{label}". Give it a column which is not the ID.')
        unused = {id_column, label, *drop.columns(name, table)}
        columns = ordered([column for column in table.frame.columns if column not in unused])
        if not columns and not label:
            raise InputError(f"{table.name} has no column to learn from, only IDs. Add some.")
        if (groups := row_groups(table.frame[columns])) and groups.column:
            raise InputError(
                f"Rows of {table.name} {groups.what} would be both trained on and held out, which flatters the scores. "
                f"Keep one row for each, or if they are different patients, add --drop for that column."
            )
        encoder = own_encoders(spec.encoder, [name]).get(name)
        return cls(name, source, table, _roster(table, id_column), id_column, label, columns, spec.header, encoder)

    def frame(self, rows: Rows) -> pd.DataFrame:
        """The columns to learn from, at these places in the roster."""
        return self.table.frame[self.columns].take(self.roster.places.to_numpy()[rows]).reset_index(drop=True)

    def member(self, features: Features, encoder: nn.Module, frame: pd.DataFrame, sizes: Sequence[int]) -> Member:
        lengths = [] if self.header else lengths_of(self.table, self.label)
        blank_rows = bool(features.blank(frame).any())
        layers = self.encoder.name if self.encoder else sizes
        return Member(features, encoder, self.id_column, blank_rows, lengths, layers, self.table.conventions)

    def to_predict(self, source: Source, member: Member | None) -> tuple[Roster, pd.DataFrame, Rows]:
        """New rows, read as in training: their IDs, their columns in that order, and those that are not blank."""
        table = read(
            self.name,
            source,
            header=self.header,
            only=typed_columns([member] if member else []),
            like=member.conventions if member else None,
        )
        roster = _roster(table, table.column(self.id_column, "--id"))
        if member:
            require_columns(member, self.name, table)
        columns = among(table.frame.columns, member.features.columns if member else [])
        frame = table.frame[columns].take(roster.places.to_numpy())
        return roster, frame, np.flatnonzero(member.knows(frame) if member else [])


def _roster(table: Table, column: str) -> Roster:
    if len(table.frame) > MOST_IDS:
        raise InputError(f"{table.name} has over {MOST_IDS:,} rows, the limit over the network. Use fewer.")
    roster = Roster.of(table, column)
    if not len(roster.ids):
        raise InputError(f"No row of {table.name} has an ID. Fill them in, or give --id another column.")
    return roster
