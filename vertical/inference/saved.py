"""The final model and its files: one folder for each party and one for the head, so each can be handed over alone."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ...datasets.tables.features.encoder import Features
from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json, RunFolder
from ...shared.tasks.task import Task
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ..data.inputs import as_inputs
from ..splitnn.networks import CHUNK_ROWS, make_head_network, mlp, run_encoder, run_head
from ..splitnn.user_encoders import UserEncoder, load_encoders
from ..tasks import task_from_json, task_to_json

FORMAT = 1
MODEL = "model"
PREDICTIONS = "predictions.csv"
_HEAD = "head.json"
_PARTY = "party.json"
_WEIGHTS = "weights.safetensors"

# For each party that takes part in a prediction: its columns, and the position of each of their rows in the result.
PartyRows = Mapping[str, tuple[pd.DataFrame, Rows]]


@dataclass(frozen=True)
class PartyModel:
    """One party's part of the final model.

    Attributes:
        features: The preprocessing of its columns.
        encoder: Its trained encoder.
        id_column: The name of its ID column.
        blank_rows: Whether it trained on rows in which all of its cells were empty.
        column_counts: If its table had no header, the numbers of columns that a new table may have.
        layers: The hidden sizes of the built-in encoder, or the name of the user's own.
        conventions: How its table writes numbers and dates.
        encoder_digest: The source digest of the user's own encoder, if it has one.
    """

    features: Features
    encoder: nn.Module
    id_column: str | None
    blank_rows: bool
    column_counts: list[int]
    layers: Sequence[int] | str
    conventions: Json
    encoder_digest: str | None = None

    def has_data(self, columns: pd.DataFrame) -> Array:
        """Return which rows the party has data on. In a joined table, a patient whom it lacks has only empty cells."""
        return ~self.features.blank(columns) | self.blank_rows

    def embed(self, columns: pd.DataFrame) -> Tensor:
        """Return the embedding of each row."""
        inputs = as_inputs(self.features, columns)
        n_rows = len(columns)
        padded_rows = np.arange(_whole_chunks(n_rows)) % n_rows
        with seeded(0):
            return run_encoder(self.encoder, inputs, padded_rows)[:n_rows]


@dataclass(frozen=True)
class SplitModel:
    """The final model.

    Attributes:
        parties: Each party's part.
        head: The trained `HeadNetwork`.
        task: What the head predicts.
        embedding: The width of each party's embedding.
        header: Whether the training tables had a header.
        label: The name of the label column.
        id_column: The name of the label holder's ID column, if rows had IDs.
        label_table: The name of a table that had the labels and no other column, and so is not a party.
    """

    parties: dict[str, PartyModel]
    head: nn.Module
    task: Task
    embedding: int
    header: bool
    label: str
    id_column: str | None
    label_table: str | None

    def predict(self, party_rows: PartyRows, n_rows: int) -> Array:
        """Return the task's predictions for `n_rows` rows, each from the parties that have it."""
        with seeded(0):
            embeddings = [torch.zeros(_whole_chunks(n_rows), self.embedding) for _ in self.parties]
            present = torch.zeros(_whole_chunks(n_rows), len(self.parties))
            for number, (party, party_model) in enumerate(self.parties.items()):
                if party not in party_rows:
                    continue
                columns, positions = party_rows[party]
                if len(positions):
                    embeddings[number][positions] = party_model.embed(columns)
                    present[positions, number] = 1
            return self.task.predict(run_head(self.head, embeddings, present))[:n_rows]


def _whole_chunks(n_rows: int) -> int:
    """Round a number of rows up to whole chunks.

    Kernels round the rows of a short chunk differently, and a prediction must not depend on how many others are made.
    """
    return math.ceil(n_rows / CHUNK_ROWS) * CHUNK_ROWS


def save(model: SplitModel, folder: RunFolder, spec: Json, run: str) -> None:
    """Write a model into a run folder. Every part is marked with `run`, so that parts of two models cannot mix."""
    folder_names = _party_folder_names(list(model.parties))
    for party, party_model in model.parties.items():
        save_party(party_model, _party_folder(folder.path, folder_names[party]), party, model.embedding, run)
    description = {
        "run": run,
        "embedding": model.embedding,
        "header": model.header,
        "label": model.label,
        "id_column": model.id_column,
        "label_table": model.label_table,
        "parties": folder_names,
        "fusion": spec["fusion"],
        "sizes": spec["head_sizes"],
        "target": task_to_json(model.task),
    }
    _write_part(_head_folder(folder.path), _HEAD, description, model.head)


def save_party(model: PartyModel, folder: RunFolder, name: str, embedding: int, run: str) -> None:
    """Write one party's part of a model into its own folder."""
    has_user_encoder = isinstance(model.layers, str)
    description = {
        "run": run,
        "name": name,
        "id_column": model.id_column,
        "blank_rows": model.blank_rows,
        "encoder": model.layers if has_user_encoder else None,
        "embedding": embedding,
        "lengths": model.column_counts,
        "sizes": () if has_user_encoder else model.layers,
        "features": model.features.to_json(),
        "conventions": model.conventions,
    }
    if model.encoder_digest:
        description["encoder_digest"] = model.encoder_digest
    _write_part(folder, _PARTY, description, model.encoder)


def load(run: Path, encoder: Any) -> SplitModel:
    """Read the model in a run folder. No code that the folder names is run, so --encoder has to be given again."""
    head_folder = _head_folder(run)
    if not head_folder.has(_HEAD):
        raise InputError(f"{run} has no saved model. Give the folder of a finished `flkit vertical run`.")
    stored = _read_description(head_folder, _HEAD)
    user_encoders = load_encoders(encoder, stored["parties"])
    parties = {
        party: load_party(_party_folder(run, folder_name), party, stored["run"], user_encoders.get(party))
        for party, folder_name in stored["parties"].items()
    }
    task = task_from_json(stored["target"])
    with seeded(0):
        head = make_head_network(stored["fusion"], len(parties), stored["embedding"], stored["sizes"], task.n_outputs)
    return SplitModel(
        parties=parties,
        head=_load_weights(head, head_folder),
        task=task,
        embedding=stored["embedding"],
        header=stored["header"],
        label=stored["label"],
        id_column=stored["id_column"],
        label_table=stored["label_table"],
    )


def load_party(folder: RunFolder, name: str, run: str, user_encoder: UserEncoder | None) -> PartyModel:
    """Read one party's part of the model that is marked with `run`."""
    stored = _read_description(folder, _PARTY)
    if stored["run"] != run or stored["name"] != name:
        raise InputError(f"{folder.path} is not {name}'s part of this model. Put back the one that was.")
    features = Features.from_json(stored["features"])
    n_inputs = max(features.width, 1)
    with seeded(0):
        if stored["encoder"] is None:
            encoder: nn.Module = mlp([n_inputs, *stored["sizes"], stored["embedding"]])
        else:
            encoder = _require_same_encoder(stored, user_encoder)(n_inputs, stored["embedding"])
    return PartyModel(
        features=features,
        encoder=_load_weights(encoder, folder),
        id_column=stored["id_column"],
        blank_rows=stored["blank_rows"],
        column_counts=stored["lengths"],
        layers=stored["encoder"] or stored["sizes"],
        conventions=stored["conventions"],
        encoder_digest=stored.get("encoder_digest"),
    )


def _require_same_encoder(stored: Json, given: UserEncoder | None) -> UserEncoder:
    """Return the given encoder, unless its source differs from that of the one in training.

    Where training stored no digest, only the shapes of the weights can be checked.
    """
    trained_with = f"{stored['name']} was trained with your own encoder, {stored['encoder']}"
    if given is None:
        raise InputError(
            f"{trained_with}, and a saved model runs no code by itself. Give --encoder again, as in training."
        )
    if stored.get("encoder_digest") in (None, given.digest):
        return given
    if given.digest is None:
        raise InputError(
            f"{trained_with}, and flkit cannot tell whether {given.name} is the same, because {given.why_no_digest}. "
            "Give --encoder the code of the training, as FILE.py:NAME."
        )
    raise InputError(
        f"{trained_with}, and the code or the arguments of {given.name} are not those of that training. Restore "
        "them, or train again."
    )


def _head_folder(run: Path) -> RunFolder:
    return RunFolder(run / MODEL / "head")


def _party_folder(run: Path, folder_name: str) -> RunFolder:
    return RunFolder(run / MODEL / "parties" / folder_name)


def _party_folder_names(parties: list[str]) -> dict[str, str]:
    """Return folder names that any file system takes: the parties' own if possible, and else numbered ones."""
    names = [re.sub(r"[^\w-]+", "_", party)[:60] for party in parties]
    differ_only_in_case = len({name.lower() for name in names}) < len(names)
    if names != parties or differ_only_in_case:
        names = [f"{number}-{name}" for number, name in enumerate(names, start=1)]
    return dict(zip(parties, names, strict=True))


def _write_part(folder: RunFolder, file_name: str, description: Json, network: nn.Module) -> None:
    folder.write_arrays(_WEIGHTS, modules.to_arrays(modules.tensors(network)))
    folder.write_json(file_name, {"format": FORMAT} | description)


def _read_description(folder: RunFolder, file_name: str) -> Json:
    stored = folder.read_json(file_name)
    if stored.get("format") != FORMAT:
        raise InputError(f"{folder.path / file_name} has format {stored.get('format')}, not {FORMAT}. Upgrade flkit.")
    return stored


def _load_weights(network: nn.Module, folder: RunFolder) -> nn.Module:
    """Give a network the weights in a folder, and return it in eval mode."""
    weights = folder.read_arrays(_WEIGHTS)
    tensors = modules.tensors(network)
    stored_shapes = {name: np.shape(array) for name, array in weights.items()}
    if stored_shapes != {name: tuple(tensor.shape) for name, tensor in tensors.items()}:
        raise InputError(
            f"The weights in {folder.path} do not fit their network. Use the files and --encoder of the run."
        )
    modules.assign(tensors, weights)
    return modules.in_mode(network, train=False)
