"""The peak memory of runs with many clients, as the PSS of the command and all its workers.

python benchmarks/memory.py [CASE ...] [--workers N]

PSS counts a page that several processes share once. Memory should depend on the model, not on the number of clients.
The inputs are random, since only their sizes matter.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import measure

FLKIT = Path(sys.executable).with_name("flkit")
ROUNDS = 2
SAMPLING_SECONDS = 0.1


class Workload(NamedTuple):
    """A run of FedAvg in which every client trains in every round."""

    model: str
    clients: int
    classes: int
    shape: tuple[int, ...]
    rows: int


WORKLOADS = {
    "1000-classes": Workload("mlp", clients=100, classes=1000, shape=(64,), rows=30_000),
    "resnet18": Workload("resnet18", clients=100, classes=10, shape=(32, 32, 3), rows=2_000),
    "100-clients": Workload("course-cnn", clients=100, classes=10, shape=(28, 28), rows=20_000),
    "1000-clients": Workload("course-cnn", clients=1000, classes=10, shape=(28, 28), rows=20_000),
}


def write_dataset(path: Path, workload: Workload) -> None:
    rng = np.random.default_rng(0)
    arrays = {}
    for split, rows in (("train", workload.rows), ("test", workload.rows // 4)):
        arrays[f"x_{split}"] = rng.integers(0, 256, (rows, *workload.shape), np.uint8)
        arrays[f"y_{split}"] = np.arange(rows) % workload.classes
    np.savez(path, **arrays)


def peak_gb(name: str, workers: int | None) -> float:
    """Run one workload, with its report, and print and return its peak memory."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder, "data.npz")
        write_dataset(dataset, workload)
        command = [FLKIT, "horizontal", "run", "--dataset", dataset, "--out", Path(folder, "run"), "--device", "cpu"]
        command += ["--model", workload.model, "--clients", workload.clients, "--partition", "iid", "--rounds", ROUNDS]
        if workers:
            command += ["--workers", workers]
        cost = measure(command, longest_pause=SAMPLING_SECONDS)
    print(f"{name}: {cost.gb:.2f} GB at the peak, in {cost.seconds:.0f} s", flush=True)
    return cost.gb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--workers", type=int, help="default: one per core")
    options = parser.parse_args()
    unknown = set(options.cases) - set(WORKLOADS)
    if unknown:
        parser.error(f"there is no case {min(unknown)}. Choose from {', '.join(WORKLOADS)}.")
    peaks = {name: peak_gb(name, options.workers) for name in options.cases or WORKLOADS}
    if {"100-clients", "1000-clients"} <= peaks.keys():
        print(f"1,000 clients against 100: {peaks['1000-clients'] / peaks['100-clients'] - 1:+.0%}")


if __name__ == "__main__":
    main()
