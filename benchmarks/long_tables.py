"""Time `flkit vertical run` on two made-up CSV files with 50 columns in all, and watch the memory of all its processes.

python benchmarks/long_tables.py FOLDER ROWS [FLAGS OF THE RUN]
"""

import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv


def write(folder: Path, rows: int) -> None:
    """Each party has 20 numbers, 4 categories and a date, with gaps, and its rows in an order of its own."""
    rng, odds, tables = np.random.default_rng(0), np.zeros(rows), {}
    numbers = rng.normal(size=(2, 20, rows)).round(3)
    for party, own in zip("ab", numbers, strict=True):
        codes = rng.integers(5, size=(4, rows))
        odds += rng.normal(0, 0.2, 20) @ own + np.sin(2 * own[1]) + 0.3 * (codes[0] - 2)
        table = {"id": np.char.zfill(np.arange(rows).astype(str), 8)}
        table |= {f"{party}{n}": pa.array(x, mask=rng.random(rows) < 0.05 * (n > 16)) for n, x in enumerate(own)}
        table |= {f"{party}_kind{n}": np.array(list("vwxyz"))[one] for n, one in enumerate(codes)}
        tables[party] = table | {f"{party}_day": np.datetime64("2020-01-01") + rng.integers(1500, size=rows)}
    tables["a"]["y"] = (odds + numbers[0, 0] * numbers[1, 0] + rng.logistic(size=rows) > 0).astype(int)
    folder.mkdir(parents=True, exist_ok=True)
    for party, table in tables.items():
        csv.write_csv(pa.table(table).take(rng.permutation(rows)), folder / f"{party}.csv")


def measure(command: list[str]) -> None:
    """PSS counts a page that workers share once; RSS counts it in each."""
    began, process, pss, rss = time.perf_counter(), psutil.Popen(command), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [one.memory_full_info() for one in (process, *process.children(recursive=True))]
            pss, rss = max(pss, sum(size.pss for size in sizes)), max(rss, sum(size.rss for size in sizes))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.5)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"wall {time.perf_counter() - began:.0f} s, CPU {used.ru_utime + used.ru_stime:.0f} s")
    print(f"peak of all processes: PSS {pss / 1e9:.2f} GB, RSS {rss / 1e9:.2f} GB")


if __name__ == "__main__":
    folder, rows, flags = Path(sys.argv[1]) / sys.argv[2], int(sys.argv[2]), sys.argv[3:]
    if not (folder / "b.csv").exists():
        write(folder, rows)
    with tempfile.TemporaryDirectory() as out:
        run = [str(Path(sys.executable).with_name("flkit")), "vertical", "run", f"{folder}/a.csv", f"{folder}/b.csv"]
        measure([*run, "--id", "id", "--label", "y", "--out", out, *flags])
