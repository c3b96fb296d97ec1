"""The built-in encoder and the head's network, and running trained ones on many rows."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ...shared.arrays import Array, Rows

# The number of rows that a network predicts at once.
CHUNK_ROWS = 4096

# Builds an encoder from the number of inputs and the width of the embedding.
EncoderFactory = Callable[[int, int], nn.Module]


class HeadNetwork(nn.Module):
    """Fuses the parties' embeddings by "concat", "sum" or "mean", and passes the result through `layers`."""

    def __init__(self, fusion: str, layers: nn.Module) -> None:
        super().__init__()
        self.fusion = fusion
        self.layers = layers

    def forward(self, embeddings: Tensor, present: Tensor | None = None) -> Tensor:
        """Return the outputs for embeddings of rows × parties × width.

        `present` is a mask of rows × parties. An absent party's embedding counts as zero, and is left out of a mean.
        """
        if present is not None:
            embeddings = embeddings * present.unsqueeze(2)
        fused = embeddings.flatten(1) if self.fusion == "concat" else embeddings.sum(dim=1)
        if self.fusion == "mean":
            n_present = embeddings.shape[1] if present is None else present.sum(dim=1, keepdim=True)
            fused = fused / n_present
        outputs: Tensor = self.layers(fused)
        return outputs


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    """Build linear layers between these sizes, with a ReLU after each but the last."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def secret_mlp(hidden: Sequence[int], rng: np.random.Generator, inputs: int, outputs: int) -> nn.Module:
    """Build an `mlp` whose initial weights come from `rng`, with torch's usual distribution.

    torch's own generator has so few seeds that a server could try them all.
    """
    network = mlp([inputs, *hidden, outputs])
    for layer in network:
        if isinstance(layer, nn.Linear):
            for weights in layer.parameters():
                weights.copy_(torch.from_numpy(rng.uniform(-1, 1, weights.shape) / layer.in_features**0.5))
    return network


def make_head_network(fusion: str, parties: int, embedding: int, hidden: Sequence[int], outputs: int) -> HeadNetwork:
    """Build the head's network for this many parties, each of which sends `embedding` numbers per row."""
    fused_width = embedding * parties if fusion == "concat" else embedding
    return HeadNetwork(fusion, mlp([fused_width, *hidden, outputs]))


@torch.no_grad()
def run_encoder(encoder: nn.Module, inputs: Array, rows: Rows) -> Tensor:
    """Return a trained encoder's embedding of these rows of `inputs`."""
    return torch.cat([encoder(torch.from_numpy(inputs[rows[chunk]])) for chunk in _chunks(len(rows))])


@torch.no_grad()
def run_head(network: nn.Module, embeddings: list[Tensor], present: Tensor | None = None) -> Tensor:
    """Return a trained `HeadNetwork`'s outputs, given each party's embedding of the same rows."""
    outputs = []
    for chunk in _chunks(len(embeddings[0])):
        stacked = torch.stack([embedding[chunk] for embedding in embeddings], dim=1)
        outputs.append(network(stacked, None if present is None else present[chunk]))
    return torch.cat(outputs)


def _chunks(rows: int) -> list[slice]:
    """Return slices that cover the rows. With no rows there is still one, so that the result has its width."""
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(rows, 1), CHUNK_ROWS)]
