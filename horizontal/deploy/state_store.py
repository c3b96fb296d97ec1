"""A client's state stays at its site. The server holds only an id for each part, and sends it back with each task.

So a site always follows the server's checkpoint, also after an update that was lost or a round that is repeated.
"""

from dataclasses import dataclass

import numpy as np

from ...shared.arrays import ArrayTree, flatten, sha256
from ...shared.storage.run_folder import RunFolder

# The names under which checkpoints and sites' folders store ids and state.
_ID_KEY = "#ticket"
_FOLDER = "memory"
_ID_BYTES = 32

# A client's state, or its ids, by part.
StateParts = dict[str, ArrayTree]


@dataclass(frozen=True)
class ClientStateStore:
    """Keeps each part of a client's state in the site's run folder, in a file named after its content."""

    folder: RunFolder

    def load(self, ids: StateParts) -> StateParts:
        """Return the state that the ids stand for. A part that is no id is the server's untrained local weights."""
        return {name: self.folder.read_arrays(_file(part)) if is_state_id(part) else part for name, part in ids.items()}

    def save(self, state: StateParts, previous_ids: StateParts) -> StateParts:
        """Write the state to disk and return its ids.

        The previous state is kept too, because a restarted server may repeat the last round. Older ones are deleted.
        """
        ids = {name: _state_id(part) for name, part in state.items() if part}
        for name, state_id in ids.items():
            if not self.folder.has(_file(state_id)):
                self.folder.write_arrays(_file(state_id), state[name])
        needed = {_file(part) for part in (*ids.values(), *previous_ids.values()) if is_state_id(part)}
        stored = {f"{_FOLDER}/{path.name}" for path in self.folder.path.glob(f"{_FOLDER}/*.safetensors")}
        self.folder.remove(*(stored - needed))
        return ids


def is_state_id(part: ArrayTree) -> bool:
    """Return whether a part of a client's state is an id, and nothing else."""
    return list(part) == [_ID_KEY] and part[_ID_KEY].nbytes == _ID_BYTES


def _state_id(part: ArrayTree) -> ArrayTree:
    digest = bytes.fromhex(sha256(flatten(part)))
    return {_ID_KEY: np.frombuffer(digest, np.uint8)}


def _file(state_id: ArrayTree) -> str:
    return f"{_FOLDER}/{state_id[_ID_KEY].tobytes().hex()}.safetensors"
