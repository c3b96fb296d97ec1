"""The server's and the clients' state in one file, so that the two can never be from different rounds."""

from dataclasses import astuple

import numpy as np

from ..shared.errors import InputError
from ..shared.storage.run_folder import RunFolder
from ..shared.tasks.metrics import SCORES
from ..shared.training.stopping import EarlyStopping
from .client import Client
from .rounds import State
from .rule_state import unsaved

CHECKPOINT = "checkpoint.safetensors"


class CannotResumeError(InputError):
    """The checkpoint lacks part of a user's strategy."""


def save_checkpoint(folder: RunFolder, state: State, clients: list[Client]) -> None:
    watches = np.array([astuple(watch) for watch in state.watches])
    memories = {number: client.memory for number, client in enumerate(clients)}
    folder.write_arrays(CHECKPOINT, vars(state) | {"watches": watches, "clients": memories})


def restore_checkpoint(folder: RunFolder, clients: list[Client]) -> State:
    """Give the clients their memory back, and return the server's state."""
    saved = folder.read_arrays(CHECKPOINT)
    if lost := unsaved(saved.get("moments", {})):
        raise CannotResumeError(
            f"{folder.path} cannot be resumed: part of the strategy ({lost[0]}) could not be saved. "
            "Keep state in attributes, as arrays and plain data. Choose another --out to start again."
        )
    for number, memory in saved.get("clients", {}).items():
        clients[int(number)].memory = memory
    return State(
        round=int(saved["round"]),
        aggregations=int(saved["aggregations"]),
        weights=saved.get("weights", {}),
        kept=saved.get("kept", {}),
        moments=saved.get("moments", {}),
        census=saved["census"],
        score={name: float(saved["score"][name]) for name in SCORES},
        watches=tuple(map(_watch, saved["watches"].tolist())),
    )


def _watch(row: list[float]) -> EarlyStopping:
    best_score, progress_score, progress_loss, fall, *rounds = row
    return EarlyStopping(best_score, progress_score, progress_loss, fall, *map(int, rounds))
