"""Predicting the labels of new rows with a finished run's model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ..datasets.scaling import Scaling
from ..datasets.unlabelled import UnlabelledRows, array_rows, table_rows
from ..shared.arrays import Array
from ..shared.errors import InputError
from ..shared.tasks.task import Task
from ..shared.training.isolation import seeded
from ..shared.training.outputs import pick_logits
from .models.loading import blamed_on_model
from .records.stored_run import StoredRun


def read_rows(
    run: StoredRun,
    source: Any,
    *,
    ids: Sequence[str],
    header: bool | None,
    resize: bool,
    ignore_checks: bool,
    encode: Callable[[pd.DataFrame], Array] | None = None,
) -> UnlabelledRows:
    """Read `source` in the way that the run read its training data, and check a table against that data."""
    if about := run.data.get("table"):
        empty = run.data.get("empty_at_a_site", ())
        return table_rows(source, about, ids, header, empty_at_a_site=empty, ignore_checks=ignore_checks, encode=encode)
    if ids:
        raise InputError("--id names a table's column, and this model was not trained on a table. Leave it out.")
    resize = resize or bool(run.summary["spec"].get("image_size"))
    return array_rows(source, tuple(run.data["shape"]), Scaling.from_json(run.data), resize)


def scaled(run: StoredRun, rows: UnlabelledRows) -> Iterator[torch.Tensor]:
    """Yield the batches as the model takes them, under the scaling that the run was trained with."""
    scaling = Scaling.from_json(run.data)
    for batch in rows.batches:
        yield torch.from_numpy(np.ascontiguousarray(scaling.apply(batch)))


def predictions(run: StoredRun, model: nn.Module, rows: UnlabelledRows, client: int | None) -> pd.DataFrame:
    """Return each row's keys and predictions. `client` says whose own model `model` is, if anyone's."""
    task = run.task
    with seeded(0), torch.no_grad(), blamed_on_model(tuple(run.data["shape"]), task.n_outputs):
        logits = torch.cat([pick_logits(model(batch), task.n_outputs) for batch in scaled(run, rows)])
    return prediction_table(task, logits, rows, _notes_on_model(run, client))


def prediction_table(task: Task, logits: torch.Tensor, rows: UnlabelledRows, notes: list[str]) -> pd.DataFrame:
    """Return the rows' keys beside what a model's outputs predict for them, with `notes` on that model."""
    is_finite = logits.isfinite().all(1).numpy()
    if not is_finite.all():
        raise InputError(f"The model gives no finite score for row {is_finite.argmin() + 1}. Check that row's values.")

    outputs = pd.DataFrame(task.prediction_columns(task.predict(logits)), rows.keys.index)
    if rows.blank is not None:
        outputs = outputs.astype(dict.fromkeys(outputs.select_dtypes(int), "Int64"))
        outputs.loc[rows.blank] = np.nan
    keys = rows.keys.rename(columns=lambda column: f"{column} (input)" if column in outputs else column)
    frame = pd.concat([keys, outputs], axis=1)
    frame.attrs["notes"] = [*notes, *rows.notes]
    return frame


def _notes_on_model(run: StoredRun, client: int | None) -> list[str]:
    """Say which model predicted, where the clients have different ones or the user asked for one."""
    if not run.summary["personal"]:
        return [] if client is None else ["All clients of this run have the same model."]
    if client is not None:
        site = f", of the site {run.sites[client]}" if run.sites else ""
        return [f"The model is client {client}'s own{site}."]
    best = run.summary.get("best_client")
    which = f"that of client {best['client']}, the best" if best else "the one with the personal layers averaged"
    return [f"The model is {which}. --client picks a client's own."]
