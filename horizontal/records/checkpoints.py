"""The server's and the clients' state in one file, so that the two can never be from different rounds."""

from dataclasses import asdict, astuple

import numpy as np

from ...shared.errors import InputError
from ...shared.storage.run_folder import RunFolder
from ...shared.tasks.metrics import METRICS
from ...shared.training.stopping import EarlyStopping
from ..availability.estimate import KnownLosses
from ..participants import STRATEGY_STATE, Participant
from ..rounds import ServerState
from ..strategies.server import UNSAVED

CHECKPOINT = "checkpoint.safetensors"


class CannotResumeError(InputError):
    """The checkpoint lacks part of a user's Flower strategy."""


def save_checkpoint(folder: RunFolder, state: ServerState, clients: list[Participant]) -> None:
    content = {
        "round": state.round,
        "aggregations": state.aggregations,
        "weights": state.weights,
        "kept": state.selected_weights,
        "moments": state.strategy_state,
        "watches": np.array([astuple(scores) for scores in state.stopping]),
        "census": state.validation_class_counts,
        "score": state.scores,
        "known losses": asdict(state.known_losses) if state.known_losses else {},
        "clients": {number: client.state for number, client in enumerate(clients)},
    }
    folder.write_arrays(CHECKPOINT, content)


def restore_checkpoint(folder: RunFolder, clients: list[Participant]) -> ServerState:
    """Give the clients their state back, and return the server's."""
    saved = folder.read_arrays(CHECKPOINT)
    strategy_state = saved.get("moments", {})
    if lost := list(strategy_state.get(UNSAVED, {})):
        raise CannotResumeError(
            f"{folder.path} cannot be resumed: part of the strategy ({lost[0]}) could not be saved. "
            "Keep state in attributes, as arrays and plain data. Choose another --out to start again."
        )
    for number, state in saved.get("clients", {}).items():
        if "control" in state:  # Format 2 had a part of this name, for the only strategy that kept a client state.
            state[STRATEGY_STATE] = state.pop("control")
        clients[int(number)].state = state
    return ServerState(
        round=int(saved["round"]),
        aggregations=int(saved["aggregations"]),
        weights=saved.get("weights", {}),
        selected_weights=saved.get("kept", {}),
        strategy_state=strategy_state,
        stopping=tuple(_early_stopping(row) for row in saved["watches"].tolist()),
        validation_class_counts=saved["census"],
        scores={name: float(saved["score"][name]) for name in METRICS if name in saved["score"]},
        known_losses=KnownLosses(**saved["known losses"]) if "known losses" in saved else None,
    )


def _early_stopping(row: list[float]) -> EarlyStopping:
    best_score, progress_score, progress_loss, fall, *rounds = row
    return EarlyStopping(best_score, progress_score, progress_loss, fall, *map(int, rounds))
