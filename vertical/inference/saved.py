"""The final model on disk: a folder for each party and one for the head, each with nothing of another's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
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
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ..data.inputs import as_inputs
from ..splitnn.networks import CHUNK, UserEncoder, embed, load_encoders, mlp, outputs, top
from ..target import Target

FORMAT = 1
MODEL = "model"
PREDICTIONS = "predictions.csv"
_HEAD = "head.json"
_PARTY = "party.json"
_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class PartyModel:
    """A party's share of the final model.

    `blank_rows` says whether it trained on rows with all its cells empty, and `lengths` how many columns its table
    may have, if that had no header. `layers` are its encoder's hidden sizes, or the name of the user's own.
    """

    features: Features
    encoder: nn.Module
    id_column: str | None
    blank_rows: bool
    lengths: list[int]
    layers: Sequence[int] | str
    conventions: Json

    def knows(self, columns: pd.DataFrame) -> Array:
        return self.has_data(columns)

    def has_data(self, columns: pd.DataFrame) -> Array:
        """In a joined table, a patient whom a party does not know has nothing but empty cells there."""
        return ~self.features.blank(columns) | self.blank_rows

    def embed(self, columns: pd.DataFrame) -> Tensor:
        inputs = as_inputs(self.features, columns)
        rows = len(columns)
        with seeded(0):
            return embed(self.encoder, inputs, np.arange(_padded(rows)) % rows)[:rows]


@dataclass(frozen=True)
class SplitModel:
    """`label_table` is the name of a table that held the labels and no features, and so is no member."""

    parties: dict[str, PartyModel]
    top: nn.Module
    target: Target
    embedding: int
    header: bool
    label: str
    id_column: str | None
    label_table: str | None

    @property
    def members(self) -> dict[str, PartyModel]:
        return self.parties

    def predict(self, held: Mapping[str, tuple[pd.DataFrame, Rows]], rows: int) -> Array:
        """`held` has each party's columns, and the place of each of their rows among the `rows` to predict."""
        embeddings = [torch.zeros(_padded(rows), self.embedding) for _ in self.parties]
        present = torch.zeros(_padded(rows), len(self.parties))
        with seeded(0):
            for number, (party, member) in enumerate(self.parties.items()):
                if party in held and len(held[party][1]):
                    columns, places = held[party]
                    embeddings[number][places] = member.embed(columns)
                    present[places, number] = 1
            return self.target.decode(outputs(self.top, embeddings, present))[:rows]


def _padded(rows: int) -> int:
    """Whole chunks, as kernels round the rows of a short one differently, and no row may depend on its company."""
    return -(-rows // CHUNK) * CHUNK


def save(model: SplitModel, folder: RunFolder, spec: Json, run: str) -> None:
    """`run` marks the parts that belong together."""
    stamp = {"format": FORMAT, "run": run}
    places = _places(list(model.parties))
    for party, member in model.parties.items():
        save_party(member, RunFolder(folder.path / MODEL / "parties" / places[party]), party, model.embedding, run)
    about = {name: getattr(model, name) for name in ("embedding", "header", "label", "id_column", "label_table")}
    about |= {"parties": places, "fusion": spec["fusion"], "sizes": spec["head_sizes"], "target": asdict(model.target)}
    _write(RunFolder(folder.path / MODEL / "head"), _HEAD, stamp | about, model.top)


def save_party(member: PartyModel, folder: RunFolder, name: str, embedding: int, run: str) -> None:
    own, sizes = (member.layers, ()) if isinstance(member.layers, str) else (None, member.layers)
    about = {"format": FORMAT, "run": run, "name": name, "id_column": member.id_column, "blank_rows": member.blank_rows}
    about |= {"encoder": own, "embedding": embedding, "lengths": member.lengths, "sizes": sizes}
    _write(
        folder,
        _PARTY,
        about | {"features": member.features.to_json(), "conventions": member.conventions},
        member.encoder,
    )


def load(run: Path, encoder: Any) -> SplitModel:
    """Loading runs no code that the folder names, so a user's own encoder has to be given again."""
    files = RunFolder(run / MODEL / "head")
    if not files.has(_HEAD):
        raise InputError(f"{run} has no saved model. Give the folder of a finished `flkit vertical run`.")
    head = _read(files, _HEAD)
    own = load_encoders(encoder, head["parties"])
    members = {}
    with seeded(0):
        for party, place in head["parties"].items():
            folder = RunFolder(run / MODEL / "parties" / place)
            members[party] = load_party(folder, party, head["run"], own.get(party))
        target = Target(**head["target"] | {"classes": tuple(head["target"]["classes"])})
        network = top(head["fusion"], len(members), head["embedding"], head["sizes"], target.width)
    rest = (head[name] for name in ("embedding", "header", "label", "id_column", "label_table"))
    return SplitModel(members, _filled(network, files), target, *rest)


def load_party(folder: RunFolder, name: str, run: str, own: UserEncoder | None) -> PartyModel:
    about = _read(folder, _PARTY)
    if (about["run"], about["name"]) != (run, name):
        raise InputError(f"{folder.path} is not {name}'s part of this model. Put back the one that was.")
    features = Features.from_json(about["features"])
    inputs = max(features.width, 1)
    embedding = about["embedding"]
    if about["encoder"] is None:
        encoder: nn.Module = mlp([inputs, *about["sizes"], embedding])
    elif own:
        encoder = own(inputs, embedding)
    else:
        raise InputError(
            f"{about['name']} was trained with your own encoder, {about['encoder']}, and a saved model runs no code by "
            "itself. Give --encoder again, as in training."
        )
    rest = about["id_column"], about["blank_rows"], about["lengths"], about["encoder"] or about["sizes"]
    return PartyModel(features, _filled(encoder, folder), *rest, about.get("conventions", {}))


def _places(parties: list[str]) -> dict[str, str]:
    """Folder names that any file system takes: the parties' own if it does."""
    safe = [re.sub(r"[^\w-]+", "_", party)[:60] for party in parties]
    if safe != parties or len({name.lower() for name in safe}) < len(safe):
        safe = [f"{number}-{name}" for number, name in enumerate(safe, start=1)]
    return dict(zip(parties, safe, strict=True))


def _write(folder: RunFolder, name: str, about: Json, network: nn.Module) -> None:
    folder.write_arrays(_WEIGHTS, modules.to_arrays(modules.tensors(network)))
    folder.write_json(name, about)


def _read(folder: RunFolder, name: str) -> Json:
    about = folder.read_json(name)
    if about.get("format") != FORMAT:
        raise InputError(f"{folder.path / name} has format {about.get('format')}, not {FORMAT}. Upgrade flkit.")
    return about


def _filled(network: nn.Module, folder: RunFolder) -> nn.Module:
    weights = folder.read_arrays(_WEIGHTS)
    tensors = modules.tensors(network)
    if {name: np.shape(w) for name, w in weights.items()} != {name: tuple(t.shape) for name, t in tensors.items()}:
        raise InputError(
            f"The weights in {folder.path} do not fit their network. Use the files and --encoder of the run."
        )
    modules.assign(tensors, weights)
    return network.eval()


# Former names, until their importers have moved.
Member = PartyModel
Model = SplitModel
save_member = save_party
load_member = load_party
