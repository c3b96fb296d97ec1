"""Time flkit beside a plain PyTorch loop and Flower: whole processes, one at a time, taking turns."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import measure

from flkit.datasets import loading as images
from flkit.datasets.partitioning.partitions import partition
from flkit.datasets.spec import PartitionSpec

HERE = Path(__file__).resolve().parent
WORKLOADS = {
    "course": ("fashion-mnist", "course-cnn", 10),
    "many": ("fashion-mnist", "course-cnn", 200),
    "failure": ("cifar10", "cifar10-cnn", 10),
    "cifar100": ("cifar100", "cifar100-cnn", 10),
    "tutorial": ("fashion-mnist", f"{HERE / 'unseen.py'}:Tutorial", 10),
    "residual": ("fashion-mnist", f"{HERE / 'unseen.py'}:Residual", 10),
}
PEERS = ["plain", "flower"]
ALPHA = 0.5


def write_shards(path: Path, dataset: str, clients: int, seed: int) -> None:
    """Write flkit's own partition for the peers, decoded and ready, as flkit gets its data from its cache."""
    data = images.load(dataset, split="pooled")
    parts = {
        str(k): rows["train"]
        for k, rows in enumerate(partition(data, PartitionSpec(clients=clients, alpha=ALPHA, seed=seed)).rows)
    }
    parts["validation"] = data.rows["validation"]
    np.savez(path, **{axis + name: getattr(data, axis)[rows] for name, rows in parts.items() for axis in "xy"})


def flower_environment(scratch: Path) -> dict[str, str]:
    """Return the environment in which Flower and Ray call no outside host."""
    # Ray probes cloud metadata addresses unless this file is in the home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(scratch),
        "PYTHONPATH": str(HERE),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def timed(command: list[object], environment: dict[str, str]) -> dict[str, float]:
    cost = measure(command, environment=environment)
    accuracy = re.findall(r"validation accuracy (\d\.\d+)", cost.output)[-1]
    return {"seconds": cost.seconds, "accuracy": float(accuracy), "GB": cost.gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="course")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="turns, each with a seed of its own")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--dataset", help="an .npz to use in place of the download")
    parser.add_argument("--no-fp32", action="store_true", help="leave out flkit's run with --precision fp32")
    parser.add_argument("--gpu", action="store_true", help="on CUDA, where the plain loop is the only peer")
    options = parser.parse_args()
    options.peers = ["plain"] if options.gpu else options.peers
    dataset, model, clients = WORKLOADS[options.workload]
    dataset = options.dataset or dataset
    runs = []
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            write_shards(scratch / "shards.npz", dataset, clients, seed)
            flkit = [Path(sys.executable).with_name("flkit"), "horizontal", "run", "--no-report"]
            flkit += ["--dataset", dataset, "--split", "pooled", "--model", model, "--clients", clients]
            flkit += ["--alpha", ALPHA, "--rounds", options.rounds, "--seed", seed]
            flkit += ["--device", "cuda" if options.gpu else "cpu"]
            work = [scratch / "shards.npz", model, clients, options.rounds, seed]
            commands = {
                "flkit": [*flkit, "--out", scratch / "auto"],
                **{peer: [sys.executable, HERE / f"peer_{peer}.py", *work] for peer in options.peers},
            }
            if not options.no_fp32:
                commands["flkit fp32"] = [*flkit, "--out", scratch / "fp32", "--precision", "fp32"]
            for name, command in commands.items():
                environment = flower_environment(scratch) if name == "flower" else {}
                environment |= {} if options.gpu else {"CUDA_VISIBLE_DEVICES": ""}
                runs.append({"name": name, "seed": seed} | timed(command, environment))
                print(runs[-1], file=sys.stderr, flush=True)
    grouped = pd.DataFrame(runs).groupby("name", sort=False)
    table = grouped["seconds"].agg(["median", "min", "max"])
    table["speed"] = table.loc[options.peers, "median"].min() / table["median"]
    others = grouped.agg(accuracy=("accuracy", "mean"), sd=("accuracy", "std"), GB=("GB", "max"))
    print(table.join(others).round(3).to_string())


if __name__ == "__main__":
    main()
