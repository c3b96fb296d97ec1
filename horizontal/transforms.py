"""Update transforms: what happens to an update between a client's training and the server's aggregation.

This is one of flkit's four extension points. Clipping, noise, compression and masking belong here, each as a stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..shared.arrays import ArrayTree, Weights
from .strategies.client import Client


class UpdateTransform:
    """One stage of the pipeline. As it stands, this class passes an update through unchanged.

    The first stage gets `{"weights": ..., "extras": ...}`, and each later one what the stage before it gave.
    """

    def encode(self, update: ArrayTree, client: Client) -> ArrayTree:
        """Transform an update at the client. What must last until the next round goes into `client.state`."""
        return update

    def decode(self, message: ArrayTree, global_weights: Weights) -> ArrayTree:
        """Undo `encode` at the server, as far as it can be undone."""
        return message


@dataclass(frozen=True)
class UpdatePipeline:
    """The stages in the order in which a client applies them. A run's `bytes.up` counts what the last one gives."""

    stages: Sequence[UpdateTransform] = (UpdateTransform(),)

    def encode(self, update: ArrayTree, client: Client) -> ArrayTree:
        for stage in self.stages:
            update = stage.encode(update, client)
        return update

    def decode(self, message: ArrayTree, global_weights: Weights) -> ArrayTree:
        for stage in reversed(self.stages):
            message = stage.decode(message, global_weights)
        return message
