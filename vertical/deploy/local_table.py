"""The table that one role of a deployment holds on its own machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from torch import nn

from ...datasets.checks.new_rows import notes_on_new_rows
from ...datasets.tables.features.encoder import Features
from ...datasets.tables.identifiers import row_groups
from ...datasets.tables.reader import Table
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ..data.alignment import IdIndex
from ..data.sources import (
    ColumnOption,
    TableSource,
    allowed_column_counts,
    matching_columns,
    read_party_table,
    sort_columns,
)
from ..inference.recognition import non_categorical_columns, require_columns
from ..inference.saved import PartyModel
from ..splitnn.user_encoders import UserEncoder, load_encoders
from .messages import MAX_IDS
from .spec import VerticalJoinSpec, VerticalServeSpec


@dataclass(frozen=True)
class NewRows:
    """Rows to predict. `frame` is in the order of `index`, and `usable` lists the rows that the model can embed."""

    index: IdIndex
    frame: pd.DataFrame
    usable: Rows
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class LocalTable:
    """A role's table, with what its options say about the columns. Row numbers count through the sorted IDs.

    Attributes:
        label: The label column, which only the label holder has.
        columns: The columns to learn from.
        encoder: The user's own encoder, if there is one.
    """

    name: str
    source: TableSource
    table: Table
    index: IdIndex
    id_column: str
    label: str | None
    columns: list[str]
    header: bool
    encoder: UserEncoder | None

    @classmethod
    def read(cls, name: str, source: TableSource, spec: VerticalServeSpec | VerticalJoinSpec) -> Self:
        """Read the table of the role `name`, and refuse one that cannot be trained on."""
        id_option = ColumnOption.parse("--id", spec.id, [name])
        categorical = ColumnOption.parse("--categorical", spec.categorical, [name])
        drop = ColumnOption.parse("--drop", spec.drop, [name])
        text_columns = [*id_option.words(name), *categorical.words(name), *drop.words(name)]
        if isinstance(spec, VerticalServeSpec) and spec.classes:
            # Among numbers, a class called "unknown" would be read as a missing value.
            text_columns.append(spec.label)
        table = read_party_table(name, source, header=spec.header, text=text_columns)
        for option in (id_option, categorical, drop):
            option.require({name: table})

        id_column = id_option.one(name, table)
        label = table.column(spec.label, "--label") if isinstance(spec, VerticalServeSpec) else None
        if label == id_column:
            raise InputError(f'--label cannot be "{label}". Give it a column which is not the ID.')
        unused = {id_column, label, *drop.columns(name, table)}
        columns = sort_columns([column for column in table.frame.columns if column not in unused])
        if not columns and not label:
            raise InputError(f"{table.name} has no column to learn from, only IDs. Add some.")
        groups = row_groups(table.frame[columns])
        if groups and groups.column:
            raise InputError(
                f"Rows of {table.name} {groups.what} would be both trained on and held out, which flatters the scores. "
                f"Keep one row for each, or if they are different patients, add --drop for that column."
            )
        encoder = load_encoders(spec.encoder, [name]).get(name)
        return cls(name, source, table, _index_ids(table, id_column), id_column, label, columns, spec.header, encoder)

    @property
    def ids(self) -> "pd.Index[str]":
        """The table's IDs, sorted."""
        return self.index.ids

    @property
    def encoder_digest(self) -> str | None:
        """The digest of the source text of the user's encoder, if there is one."""
        return self.encoder.digest if self.encoder else None

    @property
    def why_no_digest(self) -> str | None:
        """The reason why the user's encoder cannot be compared with that of a stored run, if it cannot."""
        return self.encoder.why_no_digest if self.encoder else None

    def frame(self, rows: Rows) -> pd.DataFrame:
        """Return the columns to learn from, for these rows."""
        rows_in_file = self.index.row_by_id.to_numpy()[rows]
        return self.table.frame[self.columns].take(rows_in_file).reset_index(drop=True)

    def party_model(
        self, features: Features, encoder: nn.Module, frame: pd.DataFrame, hidden_sizes: Sequence[int]
    ) -> PartyModel:
        """Return this role's part of the model, given the encoder that was trained on `frame`."""
        column_counts = [] if self.header else allowed_column_counts(self.table, self.label)
        has_blank_rows = bool(features.blank(frame).any())
        layers = self.encoder.name if self.encoder else hidden_sizes
        return PartyModel(
            features,
            encoder,
            self.id_column,
            has_blank_rows,
            column_counts,
            layers,
            self.table.conventions,
            self.encoder_digest,
        )

    def read_new_rows(self, source: TableSource, model: PartyModel | None, *, ignore_checks: bool = False) -> NewRows:
        """Read and check rows to predict, in the way that `model` was trained. Without one, only the IDs are read."""
        if model is None:
            table = read_party_table(self.name, source, header=self.header, only=non_categorical_columns([]))
        else:
            typed = non_categorical_columns([model])
            table = read_party_table(self.name, source, header=self.header, only=typed, like=model.conventions)
        index = _index_ids(table, table.column(self.id_column, "--id"))
        if model is None:
            return NewRows(index, pd.DataFrame(), np.arange(0))
        require_columns(model, self.name, table)
        columns = matching_columns(table.frame.columns, model.features.columns)
        frame = table.frame[columns].take(index.row_by_id.to_numpy())
        usable = np.flatnonzero(model.has_data(frame))
        notes = notes_on_new_rows(model.features, frame.take(usable), table.name, ignore_checks=ignore_checks)
        return NewRows(index, frame, usable, notes)


def _index_ids(table: Table, column: str) -> IdIndex:
    if len(table.frame) > MAX_IDS:
        raise InputError(f"{table.name} has over {MAX_IDS:,} rows, the limit over the network. Use fewer.")
    index = IdIndex.of(table, column)
    if not len(index.ids):
        raise InputError(f"No row of {table.name} has an ID. Fill them in, or give --id another column.")
    return index
