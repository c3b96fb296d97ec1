"""Memory through a long run of many clients: 1,000 on Fashion-MNIST, a tenth of them in each of 200 rounds."""

import sys
import tempfile
from pathlib import Path

from measuring import measure

for rounds in (20, 200):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--clients", 1000, "--fraction", 0.1, "--rounds", rounds, "--out", folder]
        cost = measure([Path(sys.executable).with_name("flkit"), "horizontal", "run", *options])
    print(f"{rounds} rounds, with the report: {cost.seconds:.0f} s, at most {cost.gb:.2f} GB")
