"""Encoding a whole table as a model's inputs, as decided from the statistics of its training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ....shared.storage.run_folder import Json
from ..words import MISSING, column_key, folded
from .encodings import ColumnEncoding, category_limit, choose_encoding
from .moments import ColumnStatistics, column_statistics

StatisticsBySite = Mapping[str, Mapping[str, ColumnStatistics]]


@dataclass(frozen=True)
class Features:
    """The encoder of a table: how each column becomes inputs, and why the `dropped` columns give none."""

    encodings: tuple[ColumnEncoding, ...]
    dropped: dict[str, str]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> "Features":
        """Choose the encodings from the training rows of one table."""
        return cls.agree({"the table": column_statistics(frame)})

    @classmethod
    def agree(cls, sites: StatisticsBySite) -> "Features":
        """Choose the encodings from each site's statistics of the same columns."""
        pooled = {name: _pool_column(name, sites) for name in next(iter(sites.values()))}
        most_categories = category_limit(list(pooled.values()))
        choices = {name: choose_encoding(name, column, most_categories) for name, column in pooled.items()}
        return cls(
            tuple(encoding for encoding in choices.values() if isinstance(encoding, ColumnEncoding)),
            {name: reason for name, reason in choices.items() if isinstance(reason, str)},
        )

    @property
    def width(self) -> int:
        """The number of inputs."""
        return sum(encoding.width for encoding in self.encodings)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that give inputs."""
        return [encoding.name for encoding in self.encodings]

    @property
    def categorical(self) -> list[str]:
        """The columns to read as text when predicting, since a few rows of categories can look like numbers."""
        return [encoding.name for encoding in self.encodings if encoding.kind == "categories"]

    def transform(self, frame: pd.DataFrame) -> Array:
        """Encode the rows as a float32 array of shape (rows, width)."""
        out = np.zeros((len(frame), self.width), np.float32)
        start = 0
        for encoding, series in self.with_columns(frame):
            encoding.write(series, out[:, start : start + encoding.width])
            start += encoding.width
        return out

    def plain_values(self, frame: pd.DataFrame) -> list[Array]:
        """Return each column's `ColumnEncoding.plain_values`, for a model that needs them in their own units."""
        return [encoding.plain_values(series) for encoding, series in self.with_columns(frame)]

    def spellings(self, frame: pd.DataFrame) -> dict[str, list[str]]:
        """Return how each column spells its common categories, which the encodings know only as `folded` words."""
        return {encoding.name: encoding.spellings(series) for encoding, series in self.with_columns(frame)}

    def blank(self, frame: pd.DataFrame) -> Array:
        """Mark the rows that have no value in any column that is used."""
        is_blank = np.ones(len(frame), bool)
        for encoding, series in self.with_columns(frame):
            is_blank &= encoding.is_missing(series)
        return is_blank

    def unseen(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the rows of each column that hold a category which training is known to have lacked."""
        found = {}
        for encoding, series in self.with_columns(frame):
            if encoding.categories and not encoding.other:
                known = {*encoding.category_inputs, *MISSING}
                counts = series.value_counts()
                found[encoding.name] = sum(count for word, count in counts.items() if folded(str(word)) not in known)
        return {name: count for name, count in found.items() if count}

    def to_json(self) -> Json:
        """Return the encoder as plain lists and dictionaries."""
        return {"columns": [asdict(encoding) for encoding in self.encodings], "dropped": dict(self.dropped)}

    @classmethod
    def from_json(cls, saved: Json) -> "Features":
        """Rebuild the encoder that `to_json` saved."""
        return cls(tuple(ColumnEncoding(**column) for column in saved["columns"]), dict(saved["dropped"]))

    def with_columns(self, frame: pd.DataFrame) -> Iterator[tuple[ColumnEncoding, "pd.Series[Any]"]]:
        """Pair each encoding with its column of `frame`, however that is spelled there."""
        spellings = {column_key(name): name for name in frame.columns}
        if lacking := [name for name in self.columns if column_key(name) not in spellings]:
            more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            raise InputError(
                f'The table lacks column "{lacking[0]}"{more}, which the model was trained on. '
                "Add it under that name, with empty cells where the value is unknown."
            )
        return ((encoding, frame[spellings[column_key(encoding.name)]]) for encoding in self.encodings)


def _pool_column(name: str, sites: StatisticsBySite) -> ColumnStatistics:
    """Pool one column's statistics, and refuse it if it holds different kinds of value at different sites."""
    parts = {site: columns[name] for site, columns in sites.items()}
    site_by_kind = {part.kind: site for site, part in parts.items() if part.known}
    if len(site_by_kind) > 1 and not any(part.ids for part in parts.values()):
        found = " and ".join(f"{kind} at {site}" for kind, site in site_by_kind.items())
        raise InputError(f'Column "{name}" holds {found}. Write it one way, or name it in --categorical.')
    return ColumnStatistics.pool(list(parts.values()))
