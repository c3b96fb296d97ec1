"""Time the training of Pima's cross-validated comparison, beside a plain PyTorch loop over the folds.

python benchmarks/folds.py [--clients N] [--fused]

Both sides train each party alone, split, centralized and split_private's two stages on 5 × 4 folds, with the same
networks, Adam, epochs and batch sizes. Each runs in this process on one thread, with the allocator and the
garbage collector set as in flkit's workers, and the two take turns over three seeds.

Inside both timings: building the networks, training them, and whitening the embeddings between the private stages.
Inside flkit's alone: each epoch's held-out loss, counting bytes, and listening for the audit. Outside both: imports,
a warm-up, the folds' preprocessing, and scoring.
"""

import argparse
import gc
import math
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from flkit.shared.parallel.process import keep_freed_memory
from flkit.vertical import Spec
from flkit.vertical.data.folds import Fold
from flkit.vertical.evaluation.comparison import CrossValidation, PartyInputs, pool_inputs
from flkit.vertical.setups import setup_pima

SEEDS = (0, 1, 2)
Scores = dict[str, list[float]]


def mlp(*sizes: int) -> nn.Module:
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


class JointNetwork(nn.Module):
    """The parties' encoders and the head, as one network."""

    def __init__(self, encoders: list[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.head = head

    def forward(self, columns: list[Tensor]) -> Tensor:
        return self.head(torch.cat([encoder(x) for encoder, x in zip(self.encoders, columns, strict=True)], 1))[:, 0]


def train(
    spec: Spec,
    fused: bool,
    columns: list[Tensor],
    labels: Tensor,
    rows: Tensor,
    sizes: list[int],
    epochs: int,
    batch: int,
) -> JointNetwork:
    """Build a network with one encoder of these `sizes` for each block of columns, and train it on `rows`."""
    encoders = [mlp(x.shape[1], *sizes) for x in columns]
    model = JointNetwork(encoders, mlp(len(columns) * sizes[-1], *spec.head_sizes, 1))
    adam = torch.optim.Adam(model.parameters(), spec.lr, weight_decay=spec.weight_decay, fused=fused or None)
    for _ in range(epochs):
        for batch_rows in rows[torch.randperm(len(rows))].split(batch):
            adam.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                model([x[batch_rows] for x in columns]), labels[batch_rows]
            ).backward()
            adam.step()
    return model


def whitened(embedding: Tensor, rows: Tensor) -> Tensor:
    scores = (embedding - embedding[rows].mean(0)) / embedding[rows].std(0).clamp(min=1e-9)
    variances, directions = torch.linalg.eigh(scores[rows].T.cov())
    return scores @ (directions / (variances + 0.03).sqrt())


def plain(
    comparison: CrossValidation, folds: list[Fold], inputs: list[PartyInputs], *, fused: bool
) -> tuple[float, Scores]:
    """Train every model on one fold after another. Return the seconds, and each model's AUC on each fold."""
    spec = comparison.spec
    labels = torch.tensor(comparison.cohort.labels).float()
    fitted = []
    fit = partial(train, spec, fused)
    torch.manual_seed(spec.seed)
    began = time.perf_counter()
    noised = torch.where(torch.rand(len(labels)) < 1 / (1 + math.exp(spec.epsilon)), 1 - labels, labels)
    for fold, own in zip(folds, inputs, strict=True):
        rows = torch.from_numpy(fold.train)
        parts = [torch.from_numpy(values) for values in own.values()]
        models = {name: [x] for name, x in zip(own, parts, strict=True)}
        for name, columns in (models | {"split": parts, "centralized": [torch.cat(parts, 1)]}).items():
            sizes = [*spec.encoder_sizes, spec.embedding]
            fitted.append((name, fold, columns, fit(columns, labels, rows, sizes, spec.epochs, spec.batch_size)))
        narrow = [*spec.encoder_sizes, spec.private_embedding]
        first = fit(parts, noised, rows, narrow, spec.private_epochs, spec.batch_size)
        with torch.no_grad():
            sent = [whitened(encoder(x), rows) for encoder, x in zip(first.encoders, parts, strict=True)]
        # Under 2,000 rows the refit takes 120 steps, through a linear layer of 16 per party.
        fitted.append(("split_private", fold, sent, fit(sent, labels, rows, [16], 40, 4 * spec.batch_size)))
    seconds = time.perf_counter() - began
    scores = defaultdict(list)
    for name, fold, columns, model in fitted:
        scores[name].append(roc_auc_score(labels[fold.test], model([x[fold.test] for x in columns]).detach()))
    return seconds, scores


def stacked(comparison: CrossValidation, folds: list[Fold], inputs: list[PartyInputs]) -> tuple[float, Scores]:
    """Train every model as flkit does. Return the seconds, and each model's AUC on each fold."""
    began = time.perf_counter()
    trained = []
    for names in comparison.model_groups(comparison.models, len(folds)):
        own_inputs = list(map(pool_inputs, inputs)) if names == ["centralized"] else inputs
        trained += comparison.train(names, folds, own_inputs)
    seconds = time.perf_counter() - began
    scores = defaultdict(list)
    for name, _, model in trained:
        test = model.job.fold.test
        scores[name].append(roc_auc_score(comparison.cohort.labels[test], model.predict(test)))
    return seconds, scores


def workload(**options: int) -> tuple[CrossValidation, list[Fold], list[PartyInputs]]:
    """Return the comparison, its folds and their preprocessed inputs."""
    comparison = setup_pima(Spec.build(options)).cross_validation
    folds = comparison.folds()
    return comparison, folds, list(comparison.with_cached_inputs(folds).cached_inputs.values())


def main(clients: int, fused: bool) -> None:
    sides = {"plain loop": partial(plain, fused=fused), "flkit": stacked}
    seconds = defaultdict(list)
    scores = defaultdict(list)
    for side in sides.values():
        side(*workload(clients=clients, folds=2, repeats=1, epochs=1, private_epochs=1))
    gc.freeze()
    for seed in SEEDS:
        for name, side in sides.items():
            took, found = side(*workload(clients=clients, seed=seed))
            seconds[name].append(took)
            scores[name].append(found)
    for name in sides:
        aucs = {model: np.mean([found[model] for found in scores[name]]) for model in sorted(scores[name][0])}
        print(f"{name}: {np.mean(seconds[name]):.2f} s ({', '.join(f'{one:.2f}' for one in seconds[name])})")
        print("  mean AUC: " + ", ".join(f"{model} {auc:.3f}" for model, auc in aucs.items()))
    print(f"ratio: {np.mean(seconds['plain loop']) / np.mean(seconds['flkit']):.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=2)
    parser.add_argument("--fused", action="store_true", help="Give the plain loop torch's fused Adam.")
    keep_freed_memory()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main(**vars(parser.parse_args()))
