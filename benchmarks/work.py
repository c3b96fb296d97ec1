"""What every peer does: FedAvg on prepared shards, a local epoch of Adam a round, then a validation score."""

import argparse

import numpy as np
import torch
import unseen
from torch import Tensor, nn

from flkit.horizontal.models.architectures import ARCHITECTURES
from flkit.shared import seeds

LR = 0.001
BATCH = 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # compare.py hides the GPU unless it is asked for.
Shard = tuple[Tensor, Tensor]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("shards", help="an .npz written by compare.py")
    parser.add_argument("model")
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("seed", type=int)
    given = parser.parse_args()
    torch.manual_seed(seeds.derive(given.seed, "initial weights"))  # So that all start from flkit's weights.
    return given


def shard(path: str, name: int | str) -> Shard:
    with np.load(path) as file:
        return torch.from_numpy(file[f"x{name}"]).to(DEVICE) / 255, torch.from_numpy(file[f"y{name}"]).to(DEVICE)


def network(name: str, example: Shard) -> nn.Module:
    """Build the network from stock torch layers, with none of flkit's speed-ups."""
    factory = ARCHITECTURES.get(name) or getattr(unseen, name.rpartition(":")[2])
    return factory(tuple(example[0].shape[1:]), 100 if name == "cifar100-cnn" else 10).to(DEVICE)


def local_epoch(model: nn.Module, x: Tensor, y: Tensor) -> None:
    optimizer = torch.optim.Adam(model.train().parameters(), LR)
    for rows in torch.randperm(len(y), device=DEVICE).split(BATCH):
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def validate(model: nn.Module, x: Tensor, y: Tensor) -> None:
    logits = torch.cat([model.eval()(batch) for batch in x.split(256)])
    print(f"validation accuracy {(logits.argmax(1) == y).float().mean():.3f}", flush=True)
