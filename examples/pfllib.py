"""Personalized strategies in the Fashion-MNIST setting of PFLlib (Zhang et al., JMLR 2025).

    python examples/pfllib.py

It trains nine runs, which takes hours on two cores, and resumes if it is stopped.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.model_selection import train_test_split
from torch import nn

from flkit import horizontal
from flkit.datasets.loading import load

DATA = Path("runs/pfllib.npz")
SETTING = {
    "clients": 20,
    "partition": "capped",
    "alpha": 0.1,
    "batch_size": 10,
    "optimizer": "sgd",
    "lr": 0.005,
    "momentum": 0,
    "rounds": 50,
}


def four_layer_cnn(input_shape, n_classes):
    return nn.Sequential(
        *(nn.Conv2d(input_shape[0], 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, n_classes)),
    )


def write_data():
    """PFLlib trains on 75% of the rows and tests on the rest. A fifth of that rest selects the round here."""
    data = load("fashion-mnist")
    x = data.x / np.float32(127.5) - 1
    train, rest = train_test_split(np.arange(len(x)), train_size=0.75, stratify=data.y, random_state=0)
    val, test = train_test_split(rest, train_size=0.2, stratify=data.y[rest], random_state=0)
    splits = {"train": train, "val": val, "test": test}
    DATA.parent.mkdir(exist_ok=True)
    np.savez(
        DATA, **{f"{name}_{split}": a[rows] for name, a in (("x", x), ("y", data.y)) for split, rows in splits.items()}
    )


if __name__ == "__main__":
    write_data()
    for strategy in ("fedper", "fedrep", "ditto"):
        runs = [
            horizontal.run(dataset=DATA, model=four_layer_cnn, strategy=strategy, seed=seed, report=False, **SETTING)
            for seed in range(3)
        ]
        scores = [100 * run.summary["test"]["accuracy"] for run in runs]
        print(f"{strategy}: {fmean(scores):.2f}% ({', '.join(f'{score:.2f}' for score in scores)})", flush=True)
