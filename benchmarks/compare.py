"""Time flkit beside a plain PyTorch loop, Flower and pfl: whole processes, one at a time, taking turns."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from flkit.datasets import images
from flkit.datasets.partitions import partition
from flkit.datasets.spec import PartitionSpec

HERE = Path(__file__).resolve().parent
WORKLOADS = {
    "course": ("fashion-mnist", "course-cnn", 10),
    "many": ("fashion-mnist", "course-cnn", 200),
    "failure": ("cifar10", "cifar10-cnn", 10),
}
PEERS = ["plain", "flower", "pfl"]
ALPHA = 0.5


def write_shards(path: Path, dataset: str, clients: int, seed: int) -> None:
    """The peers get flkit's own partition, decoded and ready, as flkit gets its data from its cache."""
    data = images.load(dataset, split="pooled")
    parts = {
        str(k): rows["train"]
        for k, rows in enumerate(partition(data, PartitionSpec(clients=clients, alpha=ALPHA, seed=seed)).rows)
    }
    parts["validation"] = data.rows["validation"]
    np.savez(path, **{axis + name: getattr(data, axis)[rows] for name, rows in parts.items() for axis in "xy"})


def flower_environment(scratch: Path) -> dict[str, str]:
    """Ray probes cloud metadata addresses unless this file is in the home folder."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(scratch),
        "PYTHONPATH": str(HERE),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def measure(command: list[object], environment: dict[str, str]) -> dict[str, float]:
    """Seconds, the last validation accuracy, and the peak memory of all its processes with shared pages once."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(2):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak = max(peak, sum(getattr(m := p.memory_full_info(), "pss", m.rss) for p in family))

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    result = subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    done.set()
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    accuracy = re.findall(r"validation accuracy (\d\.\d+)", result.stdout + result.stderr)[-1]
    return {"seconds": seconds, "accuracy": float(accuracy), "GB": peak / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="course")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="turns, each with a seed of its own")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--dataset", help="an .npz to use in place of the download")
    options = parser.parse_args()
    dataset, model, clients = WORKLOADS[options.workload]
    dataset, runs = options.dataset or dataset, []
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            write_shards(scratch / "shards.npz", dataset, clients, seed)
            flkit = [Path(sys.executable).with_name("flkit"), "horizontal", "run", "--no-report", "--device", "cpu"]
            flkit += ["--dataset", dataset, "--split", "pooled", "--model", model, "--clients", clients]
            flkit += ["--alpha", ALPHA, "--rounds", options.rounds, "--seed", seed]
            work = [scratch / "shards.npz", model, clients, options.rounds, seed]
            commands = {
                "flkit": [*flkit, "--out", scratch / "auto"],
                **{peer: [sys.executable, HERE / f"peer_{peer}.py", *work] for peer in options.peers},
                "flkit fp32": [*flkit, "--out", scratch / "fp32", "--precision", "fp32"],
            }
            for name, command in commands.items():
                environment = {"CUDA_VISIBLE_DEVICES": ""} | (flower_environment(scratch) if name == "flower" else {})
                runs.append({"name": name, "seed": seed} | measure(command, environment))
                print(runs[-1], file=sys.stderr, flush=True)
    grouped = pd.DataFrame(runs).groupby("name", sort=False)
    table = grouped["seconds"].agg(["median", "min", "max"])
    table["speed"] = table.loc[options.peers, "median"].min() / table["median"]
    print(table.join(grouped.agg({"accuracy": "mean", "GB": "max"})).round(3).to_string())


if __name__ == "__main__":
    main()
