"""The wide benchmark's inputs, made from Fashion-MNIST and random numbers.

python benchmarks/wide_inputs.py FOLDER small|large|million
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image
from pyarrow import csv, parquet

from flkit.datasets import loading as images

# Images in the arrays and in the folder, rows of a table and of a workbook, and IDs to match.
SIZES = {"small": (1_000, 300, 1_000, 1_000, 2_000), "large": (70_000, 10_000, 200_000, 10_000, 10_000)}
OWN_CODE = """
from flwr.server.strategy import FedAvg as Rule
from torch import nn
from torch.nn.functional import max_pool2d, relu

class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first = nn.Conv2d(shape[0], 6, 5)
        self.second = nn.Conv2d(6, 16, 5)
        self.dense = nn.ModuleList([nn.Linear(256, 120), nn.Linear(120, 84), nn.Linear(84, classes)])

    def forward(self, x):
        x = max_pool2d(relu(self.second(max_pool2d(relu(self.first(x)), 2))), 2).flatten(1)
        return self.dense[2](relu(self.dense[1](relu(self.dense[0](x)))))
"""


def party_tables(rows: int) -> dict[str, pa.Table]:
    """Make two parties' tables. Each has 20 numbers, 4 categories and a date, with gaps, in a row order of its own."""
    rng = np.random.default_rng(0)
    odds = np.zeros(rows)
    tables = {}
    numbers = rng.normal(size=(2, 20, rows)).round(3)
    for party, own in zip("ab", numbers, strict=True):
        codes = rng.integers(5, size=(4, rows))
        odds += rng.normal(0, 0.2, 20) @ own + np.sin(2 * own[1]) + 0.3 * (codes[0] - 2)
        table = {"id": np.char.zfill(np.arange(rows).astype(str), 8)}
        table |= {f"{party}{n}": pa.array(x, mask=rng.random(rows) < 0.05 * (n > 16)) for n, x in enumerate(own)}
        table |= {f"{party}_kind{n}": np.array(list("vwxyz"))[one] for n, one in enumerate(codes)}
        tables[party] = table | {f"{party}_day": np.datetime64("2020-01-01") + rng.integers(1500, size=rows)}
    tables["a"]["y"] = (odds + numbers[0, 0] * numbers[1, 0] + rng.logistic(size=rows) > 0).astype(int)
    return {party: pa.table(table).take(rng.permutation(rows)) for party, table in tables.items()}


def write_parties(folder: Path, tables: dict[str, pa.Table]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for party, table in tables.items():
        csv.write_csv(table, folder / f"{party}.csv")


def write_tables(folder: Path, rows: int, workbook_rows: int, ids: int) -> None:
    tables = party_tables(rows)
    write_parties(folder, tables)
    parquet.write_table(tables["a"], folder / "a.parquet")
    tables["a"][:workbook_rows].to_pandas().to_excel(folder / "a.xlsx", index=False)
    write_parties(folder / "pair", party_tables(min(rows, 5_000)))
    a, b = (table.sort_by("id") for table in party_tables(2 * ids).values())
    common = ids // 5
    write_parties(folder / "apart", {"a": a[:ids], "b": b[ids - common :][:ids]})
    write_parties(folder / "matched", {"a": a[ids - common : ids], "b": b[ids - common : ids]})


def write_images(folder: Path, rows: int, files: int) -> None:
    data = images.load("fashion-mnist")

    def save(name: str, chosen: np.ndarray) -> None:
        train, test = np.split(chosen, [len(chosen) * 6 // 7])
        x = data.x[:, 0]
        y = data.y
        np.savez(folder / name, x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])

    save("images.npz", np.arange(rows))
    for number, site in enumerate(("north", "south")):
        save(f"{site}.npz", np.arange(number, rows // 2, 2))
    for row in range(files):
        place = folder / "pictures" / str(data.y[row])
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.x[row, 0]).save(place / f"{row}.png")
    counts = np.random.default_rng(0).integers(1, 5, (rows // 100, 10))
    pd.DataFrame(counts).to_csv(folder / "counts.csv", index=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    size = sys.argv[2]
    if size == "million":
        write_parties(folder, party_tables(1_000_000))
    else:
        write_tables(folder, *SIZES[size][2:])
        write_images(folder, *SIZES[size][:2])
        (folder / "own.py").write_text(OWN_CODE)
