"""The server's and the clients' state in one file, so that the two can never be from different rounds."""

from dataclasses import astuple

import numpy as np

from ..shared.records import RunFolder
from .client import Client
from .rounds import State
from .stopping import Watch

CHECKPOINT = "checkpoint.safetensors"


def save_checkpoint(folder: RunFolder, state: State, clients: list[Client]) -> None:
    watches = np.array([astuple(watch) for watch in state.watches])
    memories = {number: client.memory for number, client in enumerate(clients)}
    folder.write_arrays(CHECKPOINT, vars(state) | {"watches": watches, "clients": memories})


def restore_checkpoint(folder: RunFolder, clients: list[Client]) -> State:
    """Give the clients their memory back, and return the server's state."""
    saved = folder.read_arrays(CHECKPOINT)
    for number, memory in saved.get("clients", {}).items():
        clients[int(number)].memory = memory
    return State(
        round=int(saved["round"]),
        aggregations=int(saved["aggregations"]),
        weights=saved.get("weights", {}),
        kept=saved.get("kept", {}),
        moments=saved.get("moments", {}),
        watches=tuple(Watch(score, loss, *map(int, rounds)) for score, loss, *rounds in saved["watches"].tolist()),
    )
