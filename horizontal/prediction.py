"""What a finished run's model says of new rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ..datasets.unlabelled import Unlabelled, other_rows, table_rows
from ..shared.errors import InputError
from ..shared.training.isolation import seeded
from .models.loading import blamed_on_model
from .records.stored_run import StoredRun


def read_rows(run: StoredRun, source: Any, *, ids: Sequence[str], header: bool | None, resize: bool) -> Unlabelled:
    if "scale" not in run.data:
        raise InputError(f"{run.folder} is from an older flkit, which did not record its scaling. Train it again.")
    if about := run.data.get("table"):
        return table_rows(source, about, ids, header)
    if ids:
        raise InputError("--id names a table's column, and this model was not trained on a table. Leave it out.")
    resize = resize or bool(run.summary["spec"].get("image_size"))
    return other_rows(source, tuple(run.data["shape"]), np.array(run.data["scale"], np.float32), resize)


def scaled(run: StoredRun, rows: Unlabelled) -> Iterator[torch.Tensor]:
    offset, scale = (np.array(run.data[name], np.float32) for name in ("offset", "scale"))
    return (torch.from_numpy(np.ascontiguousarray((batch - offset) / scale)) for batch in rows.batches)


def predictions(run: StoredRun, model: nn.Module, rows: Unlabelled, client: int | None) -> pd.DataFrame:
    classes = run.data["classes"]
    with seeded(0), torch.no_grad(), blamed_on_model(tuple(run.data["shape"]), len(classes)):
        logits = torch.cat([model(batch) for batch in scaled(run, rows)])
    for row in np.flatnonzero(~logits.isfinite().all(1).numpy()):
        raise InputError(f"The model gives no finite score for row {row + 1}. Check that row's values.")
    shares = pd.DataFrame(logits.softmax(1).numpy(), rows.keys.index, [f"probability_{name}" for name in classes])
    shares.insert(0, "prediction", np.array(classes, object)[logits.argmax(1).numpy()])
    if rows.blank is not None:
        shares.loc[rows.blank] = np.nan
    frame = pd.concat([rows.keys.rename(columns=lambda c: f"{c} (input)" if c in shares else c), shares], axis=1)
    frame.attrs["notes"] = [*_whose(run, client), *rows.notes]
    return frame


def _whose(run: StoredRun, client: int | None) -> list[str]:
    summary = run.summary
    sites = run.sites
    if not summary["personal"]:
        return [] if client is None else ["All clients of this run have the same model."]
    if client is not None:
        return [f"The model is client {client}'s own{f', of the site {sites[client]}' if sites else ''}."]
    best = summary.get("best_client")
    which = f"that of client {best['client']}, the best" if best else "the one with the personal layers averaged"
    return [f"The model is {which}. --client picks a client's own."]
