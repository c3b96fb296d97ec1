"""Make a set of stored folders, one of every kind: `python tests/stored/make.py tests/stored/set-N`.

Add a set whenever what is stored changes, and never touch an earlier one: it stands for what users have on disk.
The data is made up, or scikit-learn's digits. The servers that this starts listen on loopback.
"""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.asymmetric import ec
from sklearn.datasets import load_digits

from flkit.cli.app import app
from flkit.shared.storage.run_folder import RunFolder, record_name
from flkit.shared.tls import authority
from flkit.vertical.privacy.ledger import Ledger

CPU = "--device cpu"
EXACT = f"--precision fp32 {CPU}"
TINY = "--model stored_model:tiny --lr 0.02 --precision fp32"
SITES = "--dataset patients.csv --label ill --client-column site"
SMALL = "--encoder-sizes 4 --head-sizes 4 --epochs 5 --private-epochs 2"
COMMANDS = {
    "data": "data explore digits",
    "partition": "horizontal partition --dataset digits --clients 3",
    "images": f"horizontal run --dataset digits --model course-cnn --clients 2 --rounds 2 --local-epochs 4 {EXACT}",
    "personal": "horizontal run --dataset digits --strategy fedper --clients 3 "
    f"--rounds 3 --available 0:1-2 {TINY} {CPU}",
    "ditto": f"horizontal run --dataset digits --strategy ditto --clients 2 --rounds 2 {TINY} {CPU}",
    "table": f"horizontal run {SITES} --rounds 2 --shapley {EXACT}",
    "regression": f"horizontal run --dataset patients.csv --label age --client-column site --rounds 2 {EXACT}",
    "survival": f"horizontal run {SITES} --time age --drop seen --rounds 2 {EXACT}",
    "logistic": f"horizontal run {SITES} --model logistic",
    "worth": f"horizontal study worth {SITES} --model logistic --folds 2 --repeats 2",
    "study": f"horizontal study study.toml {SITES} {TINY} {CPU}",
    "pima": f"vertical pima --folds 2 --repeats 1 {SMALL}",
    "vertical": f"vertical run clinic.csv lab.csv --id patient --label ill --folds 2 --repeats 1 --embedding 2 {SMALL}",
    "vertical-study": "vertical study hospitals.toml",
}
UNFINISHED = (
    "horizontal run --dataset shapes.npz --model lenet --strategy fedavgm --optimizer sgd --lr 0.05 --batch-size 8 "
    f"--clients 2 --alpha 10 --rounds 4 --select last {EXACT}"
)
HORIZONTAL = {
    "served": f"horizontal serve --sites north,south --label ill --strategy fedper --rounds 2 {TINY}",
    "site": "horizontal join north.csv --name north --model stored_model:tiny",
    "other-site": "horizontal join south.csv --name south --model stored_model:tiny",
}
VERTICAL = {
    "vertical-served": f"vertical serve clinic.csv --id patient --label ill --parties lab --ledger ledger {SMALL}",
    "party": "vertical join lab.csv --id patient --name lab",
}
PREDICTIONS = {
    "images": "horizontal predict images digits.npz",
    "personal": "horizontal predict personal digits.npz --client 1",
    "ditto": "horizontal predict ditto digits.npz --client 1",
    "table": "horizontal predict table new.csv",
    "regression": "horizontal predict regression north.csv",
    "survival": "horizontal predict survival new.csv",
    "logistic": "horizontal predict logistic new.csv",
    "site": "horizontal predict site new.csv",
    "vertical": "vertical predict vertical new.csv",
}
MODEL = """from math import prod

from torch import nn


def tiny(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(prod(shape), 6), nn.Tanh(), nn.Linear(6, classes))
"""


def flkit(line):
    app(line.split(), standalone_mode=False)


def together(commands, server=""):
    """A server, which comes first and also gets the options in `server`, and those that join it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    roles = [
        f"{line} --certs certs --out {name} --no-report "
        + (f"--server {address}" if place else f"--listen {address} {server}")
        for place, (name, line) in enumerate(commands.items())
    ]
    roles = [f"{role} --yes" if role.startswith("vertical join") else role for role in roles]
    processes = [subprocess.Popen([Path(sys.executable).with_name("flkit"), *role.split()]) for role in roles]
    try:
        assert not any(process.wait(200) for process in processes)
    finally:
        for process in processes:
            process.kill()


def made_up_pima():
    """flkit may not pass on Pima's rows, so random numbers stand in for them."""
    return mock.patch("faraway.datasets.pima.load", return_value=pd.read_csv("not-pima.csv"))


def write_inputs():
    rng = np.random.default_rng(0)
    rows = 120
    age = rng.integers(20, 90, rows)
    sugar = rng.normal(5, 1, rows).round(1)
    ward = rng.choice(["Süd", "Ost"], rows)
    table = pd.DataFrame({"patient": [f"P{number:03}" for number in range(rows)], "site": ["north", "south"] * 60})
    table = table.assign(age=age, ward=ward, seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(age * 7 % 90, "D"))
    table["sugar"] = np.where(rng.random(rows) < 0.1, np.nan, sugar)
    table["ill"] = np.where(age / 20 + sugar + (ward == "Süd") + rng.normal(size=rows) > 8, "yes", "no")
    tables = {"patients": table, "new": table[:12].drop(columns="ill"), "lab": table[["patient", "sugar"]]}
    tables |= {"clinic": table.drop(columns=["site", "sugar"])}
    tables |= {site: own.drop(columns="site") for site, own in table.groupby("site")}
    columns = ["pregnant", "glucose", "diastolic", "triceps", "insulin", "bmi", "diabetes", "age"]
    tables["not-pima"] = pd.DataFrame(rng.integers(1, 10, (40, 8)), columns=columns).assign(test=[0, 1] * 20)
    for name, frame in tables.items():
        frame.to_csv(f"{name}.csv", index=False)
    np.savez_compressed("digits", x=load_digits().images[:12].astype(np.uint8))
    y = np.arange(90) % 3
    x = (rng.integers(0, 2, (90, 16, 16)) * 55 + 200 * (np.arange(16) // 6 == y[:, None, None])).astype(np.uint8)
    np.savez_compressed("shapes", x_train=x[:72], y_train=y[:72], x_test=x[72:], y_test=y[72:])
    Path("stored_model.py").write_text(MODEL)
    Path("study.toml").write_text('seeds = [0, 1]\nbase.rounds = 2\naxes.strategy = ["local", "fedavg"]\n')
    Path("hospitals.toml").write_text("base = { folds = 2, repeats = 1, epochs = 2 }\naxes.clients = [2]\n")


def write_keys():
    """No secret is stored. The private keys are the numbers 1, 2, 3, ..., and the certificates last 900 years."""
    numbers = itertools.count(1)
    with (
        mock.patch.object(ec, "generate_private_key", lambda curve: ec.derive_private_key(next(numbers), curve)),
        mock.patch.multiple(authority, _ROOT_DAYS=330_000, _DAYS=330_000),
        mock.patch.object(authority, "datetime", mock.Mock(now=lambda _: datetime(2020, 1, 1, tzinfo=UTC))),
    ):
        flkit("certs certs --host 127.0.0.1 --parties north,south,lab")
    with mock.patch("secrets.token_bytes", lambda size: b"for tests only, and no secret".ljust(size)):
        Ledger(Path("ledger"))
    return dict(zip(["authority", "server", "north", "south", "lab"], itertools.count(1)))


def write_unfinished():
    write = RunFolder.write_json

    def until_round_3(folder, name, value):
        if name == record_name(3):
            raise InterruptedError
        write(folder, name, value)

    with mock.patch.object(RunFolder, "write_json", until_round_3), suppress(InterruptedError):
        flkit(f"{UNFINISHED} --out unfinished --workers 1")
    flkit(f"{UNFINISHED} --out whole --no-report")
    flkit("horizontal predict whole shapes.npz --output expected/unfinished.csv")
    return RunFolder(Path("whole")).summary()["history"]


def main(target):
    target.mkdir()
    os.chdir(target)
    write_inputs()
    keys = write_keys()
    history = write_unfinished()
    with made_up_pima():
        for name, line in COMMANDS.items():
            flkit(f"{line} --out {name} --no-report")
    together(HORIZONTAL)
    together(VERTICAL)
    together(VERTICAL, server="--predict new.csv --output expected/joint.csv")
    for name, line in PREDICTIONS.items():
        flkit(f"{line} --output expected/{name}.csv")
    folders = [*COMMANDS, "served", "site", *VERTICAL]
    for name in folders:
        flkit(f"report {name}")
        Path("expected", name).mkdir()
        for table in Path(name, "report").glob("*.csv"):
            table.rename(Path("expected", name, table.name))
        headline = Path(name, "report.md").read_text(encoding="utf-8").split("\n\n")[1]
        Path("expected", name, "headline.txt").write_text(headline, encoding="utf-8")
    # The larger checkpoints go too: they serve only to add rounds.
    litter = ["whole", "*/report*", "**/.*lock", "__pycache__", "certs/*/key.pem"]
    for pattern in [*litter, "images/checkpoint*", "table/checkpoint*"]:
        for path in list(Path().glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    about = {"folders": folders, "commands": COMMANDS, "predictions": PREDICTIONS, "keys": keys}
    about |= {"horizontal": HORIZONTAL, "vertical": VERTICAL, "unfinished": UNFINISHED, "history": history}
    Path("set.json").write_text(json.dumps(about, indent=1))
    assert not [path for path in Path().rglob("*") if path.is_file() and bytes(Path.cwd()) in path.read_bytes()]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
