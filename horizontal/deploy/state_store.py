"""A site's memory stays at the site. The server holds a ticket for each part, and hands it back with each task.

So a site follows the server's checkpoint, also after an update that was lost, or a round that is done again.
"""

from dataclasses import dataclass

import numpy as np

from ...shared.arrays import Weights, flatten, sha256
from ...shared.storage.run_folder import RunFolder

TICKET = "#ticket"
Memory = dict[str, Weights]


@dataclass(frozen=True)
class ClientStateStore:
    folder: RunFolder

    def open(self, tickets: Memory) -> Memory:
        """A part with no ticket is the server's own: the untrained personal layers."""
        return {
            slot: self.folder.read_arrays(_file(part)) if TICKET in part else part for slot, part in tickets.items()
        }

    def seal(self, memory: Memory, before: Memory) -> Memory:
        """Training starts from a checkpoint, so the server can come back to `before` and to nothing older."""
        tickets = {
            slot: {TICKET: np.frombuffer(bytes.fromhex(sha256(flatten(p))), np.uint8)}
            for slot, p in memory.items()
            if p
        }
        for slot, ticket in tickets.items():
            if not self.folder.has(_file(ticket)):
                self.folder.write_arrays(_file(ticket), memory[slot])
        needed = {_file(part) for part in (*tickets.values(), *before.values()) if TICKET in part}
        self.folder.remove(*{f"memory/{path.name}" for path in self.folder.path.glob("memory/*.safetensors")} - needed)
        return tickets


def _file(ticket: Weights) -> str:
    return f"memory/{ticket[TICKET].tobytes()[:32].hex()}.safetensors"
