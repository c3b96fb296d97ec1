"""A table's columns as a network's inputs, decided from the moments of training rows alone."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ....shared.storage.run_folder import Json
from ..words import GAPS, MISSING, column_key, folded
from .encodings import Encoding, decide, most_categories
from .moments import Moments, category_codes, kind_of, moments


@dataclass(frozen=True)
class Features:
    """`dropped` says why each column that gives no input was left out."""

    encodings: tuple[Encoding, ...]
    dropped: dict[str, str]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> "Features":
        return cls.agree({"the table": moments(frame)})

    @classmethod
    def agree(cls, sites: Mapping[str, Mapping[str, Moments]]) -> "Features":
        """From each site's `moments` of the same columns."""
        pooled = {name: _pool(name, sites) for name in next(iter(sites.values()))}
        most = most_categories(list(pooled.values()))
        decided = {name: decide(name, column, most) for name, column in pooled.items()}
        return cls(
            tuple(encoding for encoding in decided.values() if isinstance(encoding, Encoding)),
            {name: reason for name, reason in decided.items() if isinstance(reason, str)},
        )

    @property
    def width(self) -> int:
        return sum(encoding.width for encoding in self.encodings)

    @property
    def columns(self) -> list[str]:
        return [encoding.name for encoding in self.encodings]

    @property
    def categorical(self) -> list[str]:
        """The columns to read as text when predicting, since a few rows of categories can look like numbers."""
        return [encoding.name for encoding in self.encodings if encoding.kind == "categories"]

    def transform(self, frame: pd.DataFrame) -> Array:
        out = np.zeros((len(frame), self.width), np.float32)
        start = 0
        for encoding, series in self._beside(frame):
            encoding.write(series, out[:, start : (start := start + encoding.width)])
        return out

    def blank(self, frame: pd.DataFrame) -> Array:
        """The rows that have no value in any column that is used."""
        empty = np.ones(len(frame), bool)
        for encoding, series in self._beside(frame):
            gaps = MISSING if encoding.categories else GAPS
            words = category_codes(series)[0] if kind_of(series) == "categories" else ()
            empty &= (series.isna() | series.isin([word for word in words if folded(str(word)) in gaps])).to_numpy()
        return empty

    def unseen(self, frame: pd.DataFrame) -> dict[str, int]:
        """How many rows of each column hold a category that training is known to have lacked."""
        found = {}
        for encoding, series in self._beside(frame):
            if encoding.categories and not encoding.other:
                known = {*encoding.places, *MISSING}
                counts = series.value_counts()
                found[encoding.name] = sum(count for word, count in counts.items() if folded(str(word)) not in known)
        return {name: count for name, count in found.items() if count}

    def _beside(self, frame: pd.DataFrame) -> Iterator[tuple[Encoding, "pd.Series[Any]"]]:
        spelled = {column_key(name): name for name in frame.columns}
        if lacking := [name for name in self.columns if column_key(name) not in spelled]:
            more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            raise InputError(
                f'The table lacks column "{lacking[0]}"{more}, which the model was trained on. '
                "Add it under that name, with empty cells where the value is unknown."
            )
        return ((encoding, frame[spelled[column_key(encoding.name)]]) for encoding in self.encodings)

    def to_json(self) -> Json:
        """Plain lists and dictionaries, for `json.dumps`."""
        return {"columns": [asdict(encoding) for encoding in self.encodings], "dropped": dict(self.dropped)}

    @classmethod
    def from_json(cls, saved: Json) -> "Features":
        return cls(tuple(Encoding(**column) for column in saved["columns"]), dict(saved["dropped"]))


def _pool(name: str, sites: Mapping[str, Mapping[str, Moments]]) -> Moments:
    kinds = {columns[name].kind: site for site, columns in sites.items() if columns[name].known}
    if len(kinds) > 1 and not any(columns[name].ids for columns in sites.values()):
        found = " and ".join(f"{kind} at {site}" for kind, site in kinds.items())
        raise InputError(f'Column "{name}" holds {found}. Write it one way, or name it in --categorical.')
    return Moments.pool([columns[name] for columns in sites.values()])
