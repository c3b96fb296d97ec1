"""Joint prediction: parties send embeddings of the IDs that they have, and only the label holder sees the outcome."""

import numpy as np
import pandas as pd
import torch

from ...datasets.tables import write_table
from ...shared.arrays import Rows
from .. import saved
from ..prediction import table_of
from ..privacy.stages import as_columns
from .host import Host
from .hub import Link
from .remote import Remote, intersect


class Forecast:
    def __init__(self, host: Host) -> None:
        self._host, self._held = host, dict[str, tuple[pd.DataFrame, Rows]]()
        self._roster = host.holding.to_predict(host.spec.predict, None)[0]

    def collect(self, links: list[Link]) -> None:
        ids = self._roster.ids.tolist()
        for link in links:
            match, remote = intersect(link, ids, len(ids), "predict"), Remote(link, self._host.spec.embedding)
            rows = np.flatnonzero(match.places >= 0)
            remote.ask("pick", chosen=match.chosen(rows))
            remote.wait()
            self._held[link.name] = as_columns(remote.embed(torch.arange(len(rows)), "predict").numpy()), rows

    def write(self) -> pd.DataFrame:
        """A row for each ID, in the order of the table."""
        holding, spec = self._host.holding, self._host.spec
        model = saved.load(self._host.folder.path, spec.encoder)
        if holding.columns:
            _, frame, rows = holding.to_predict(spec.predict, model.members[holding.name])
            self._held[holding.name] = frame.take(rows), rows
        frame = table_of(model, self._held, self._roster.ids.rename(holding.id_column))
        frame = frame.take(np.argsort(self._roster.places.to_numpy())).reset_index(drop=True)
        write_table(frame, spec.output or "")
        return frame
