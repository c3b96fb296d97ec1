"""Time the exact models on four sites' files against statsmodels on the pooled file, as whole processes.

    python benchmarks/tables/regression.py --rows 1000000 --models logistic cox

The table has 16 measurements and two columns of three categories, and so 20 slopes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

MODELS = ("logistic", "linear", "poisson", "cox")
SITES = ("east", "north", "south", "west")


def write_tables(folder: Path, model: str, rows: int) -> None:
    """Write pooled.csv, and the same rows as sites/NAME.csv."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(rows, 16))
    table = pd.DataFrame((50 + 10 * scores).round(2)).add_prefix("lab")
    table["ward"] = rng.choice(["a", "b", "c"], rows)
    table["smoker"] = rng.choice(["current", "former", "never"], rows)
    predictor = scores @ rng.normal(0, 0.2, 16) + 0.5 * (table["ward"] == "b").to_numpy()
    if model == "cox":
        table["time"] = np.ceil(rng.exponential(1000 * np.exp(-predictor))).clip(max=1500)
        table["label"] = ((table["time"] < 1500) & (rng.random(rows) < 0.5)).astype(int)
    elif model == "logistic":
        table["label"] = (rng.logistic(predictor) > 1.5).astype(int)
    else:
        table["label"] = rng.normal(predictor).round(3) if model == "linear" else rng.poisson(np.exp(predictor))
    site = rng.choice(SITES, rows)
    (folder / "sites").mkdir()
    files = {f"sites/{name}.csv": table[site == name] for name in SITES}
    files["pooled.csv"] = table.assign(site=site) if model == "cox" else table
    for name, frame in files.items():
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame, preserve_index=False), folder / name)


def seconds(command: list[str], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def compare(folder: Path, model: str, repeats: int) -> str:
    """Return the median times, and the largest difference in any estimate or standard error."""
    flkit = ["flkit", "horizontal", "run", "sites", "--label", "label", "--model", model]
    if model == "cox":
        flkit += ["--time", "time"]
    peer = [
        sys.executable,
        str(Path(__file__).resolve().with_name("peer_statsmodels.py")),
        model,
        "pooled.csv",
        "peer.json",
    ]
    our_times = []
    their_times = []
    for repeat in range(repeats):
        our_times.append(seconds([*flkit, "--out", f"run{repeat}"], folder))
        their_times.append(seconds(peer, folder))
    ratio = median(our_times) / median(their_times)
    line = f"flkit {median(our_times):.1f} s, statsmodels {median(their_times):.1f} s, ratio {ratio:.2f}"
    ours = json.loads((folder / "run0/summary.json").read_text())["coefficients"]
    theirs = json.loads((folder / "peer.json").read_text())
    difference = max(abs(ours[term][key] - value) for term, entry in theirs.items() for key, value in entry.items())
    return f"{line}; largest difference {difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for rows in options.rows:
        for model in options.models:
            with tempfile.TemporaryDirectory() as folder:
                write_tables(Path(folder), model, rows)
                result = compare(Path(folder), model, options.repeats)
                print(f"{model}, {rows:,} rows: {result}", flush=True)


if __name__ == "__main__":
    main()
