"""What the wide benchmark times. A case runs in the folder of its size's inputs, and writes to OUT."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flkit.horizontal.strategies.registry import BASELINES, DEFAULT, STRATEGIES, strategy_class

FLKIT = str(Path(sys.executable).with_name("flkit"))
OUT = "out"
SIZES = ("small", "large")
WAYS = ("cli", "python")
ALL = tuple((size, way) for size in SIZES for way in WAYS)
# For variations on a case that has all four: each size and each way once.
CROSSED = (("small", "python"), ("large", "cli"))
LARGE = (("large", "cli"),)
_IN_PYTHON = {
    "data explore": "datasets.explore({})",
    "vertical run": "vertical.compare({})",
    "report": "horizontal.load({}).rebuild_report()",
}


class BySize(dict[str, Any]):
    """A value for each size."""

    def __init__(self, small: Any, large: Any) -> None:
        super().__init__(small=small, large=large)


class Invocation:
    """One command of flkit, with its options as Python spells them."""

    def __init__(self, command: str, *arguments: Any, **options: Any) -> None:
        self.command = command
        self.arguments = arguments
        self.options = options

    def but(self, **options: Any) -> "Invocation":
        """Return this call with some options added or changed."""
        return Invocation(self.command, *self.arguments, **self.options | options)

    def words(self, size: str, way: str) -> list[str]:
        """Return the command line for inputs of this size, through the CLI or through Python."""
        arguments = [one[size] if isinstance(one, BySize) else one for one in self.arguments]
        options = {name: one[size] if isinstance(one, BySize) else one for name, one in self.options.items()}
        if way == "python":
            call = _IN_PYTHON.get(self.command, self.command.replace(" ", ".") + "({})")
            given = ", ".join([*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())])
            return [sys.executable, "-c", f"from flkit import {call.partition('.')[0]}; {call.format(given)}"]
        words = [FLKIT, *self.command.split()]
        words += [word for one in arguments for word in (one if isinstance(one, list) else [one])]
        for name, value in options.items():
            prefix = "--no-" if value is False else "--"
            flag = prefix + name.replace("_", "-")
            words += [flag] if isinstance(value, bool) else [flag, str(value)]
        return words


@dataclass(frozen=True)
class Code:
    """Python that is no command of flkit: a floor, or a part that is timed alone."""

    text: str

    def words(self, size: str, way: str) -> list[str]:
        return [sys.executable, "-c", self.text]


@dataclass
class Case:
    """One thing to time.

    Attributes:
        calls: The commands, which run at once.
        where: The pairs of input size and interface for which it is timed.
        floor: The least that it could cost: some code, or another case's name.
        after: The case whose OUT folder it starts from.
        refused: Whether it is an error message that is timed.
    """

    name: str
    calls: Invocation | Code | list[Invocation]
    where: tuple[tuple[str, str], ...] = ALL
    floor: Code | str | None = None
    after: str | None = None
    refused: bool = False


_QUIET = {"out": OUT, "report": False}
_PARTITION = Invocation("horizontal partition", dataset="images.npz", **_QUIET)
_RUN = Invocation("horizontal run", dataset="fashion-mnist", sample=BySize(1_000, 14_000), rounds=2, **_QUIET)
_ONE_ROUND = _RUN.but(rounds=1)
_SGD = _RUN.but(optimizer="sgd")
_TABLE = Invocation("horizontal run", dataset="a.csv", label="y", rounds=1, batch_size=256, **_QUIET)
_PAIR = ["pair/a.csv", "pair/b.csv"]
_KEYS = {"id": "id", "label": "y"}
_COMPARE = Invocation("vertical run", _PAIR, folds=1, epochs=3, **_KEYS, **_QUIET)
_PANDAS = "import pandas as pd; pd."
_PICTURES = "import glob, numpy, PIL.Image; [numpy.array(PIL.Image.open(f)) for f in glob.glob('pictures/*/*')]"


def _in(size: str) -> tuple[tuple[str, str], ...]:
    return tuple((size, way) for way in WAYS)


def _data() -> Iterator[Case]:
    typer = Code("import typer.rich_utils, pydantic.main")
    pydantic = Code("import pydantic.main")
    yield Case("start/help", Invocation("horizontal run", help=True), (("small", "cli"),), typer)
    yield Case("start/flag-error", Invocation("horizontal run", alpha=-1), _in("small"), pydantic, refused=True)
    built_in = Invocation("data explore", BySize("digits", "fashion-mnist"), **_QUIET)
    yield Case("load/warm", built_in, floor=Code("import numpy; dict(numpy.load('images.npz'))"))
    yield Case("load/cold", built_in.but(data_dir=f"{OUT}-cache"), floor="load/warm")
    readers = {
        "images.npz": "import numpy; dict(numpy.load('images.npz'))",
        "pictures": _PICTURES,
        "a.csv": _PANDAS + "read_csv('a.csv')",
        "a.xlsx": _PANDAS + "read_excel('a.xlsx', engine='calamine')",
        "a.parquet": _PANDAS + "read_parquet('a.parquet')",
    }
    for file, floor in readers.items():
        kind = file.rpartition(".")[2]
        table = {"label": "y"} if file.startswith("a.") else {}
        yield Case(f"load/{kind}", Invocation("data explore", file, **table, **_QUIET), CROSSED, Code(floor))
        if table:
            alone = Code(f"from flkit.datasets.tables.reader import read_table; read_table('{file}')")
            yield Case(f"read/{kind}", alone, (("large", "python"),), Code(floor))
    partition = Invocation(
        "horizontal partition", dataset=BySize("digits", "fashion-mnist"), clients=BySize(10, 1_000), **_QUIET
    )
    yield Case("partition/dirichlet", partition, floor="load/warm")
    for scheme in ("capped", "iid", "shards", "silos"):
        yield Case(f"partition/{scheme}", partition.but(partition=scheme), LARGE, "load/warm")
    yield Case("partition/target-hd", partition.but(target_hd=0.5), CROSSED, "load/warm")
    yield Case("partition/counts", _PARTITION.but(counts="counts.csv"), CROSSED, "load/npz")
    yield Case("report/partition", partition.but(report=True), CROSSED, "partition/dirichlet")


def _horizontal() -> Iterator[Case]:
    yield Case("run/fedavg", _RUN)
    yield Case("run/sgd", _SGD, LARGE)
    yield Case("run/many-clients", _RUN.but(clients=BySize(50, 200), partition="iid"), CROSSED, "run/fedavg")
    yield Case("run/table", _TABLE, CROSSED, "load/csv")
    yield Case("model/course-cnn", _ONE_ROUND, CROSSED)
    for model in ("lenet", "mlp", "cifar10-cnn"):
        yield Case(f"model/{model}", _ONE_ROUND.but(model=model), CROSSED)
    heavy = _ONE_ROUND.but(sample=BySize(300, 3_000), clients=2)
    yield Case("model/cifar100-cnn", heavy.but(model="cifar100-cnn"), CROSSED)
    yield Case("model/resnet18", heavy.but(model="resnet18", sample=300), LARGE)
    yield Case("model/own", _ONE_ROUND.but(model="own.py:Net"), floor="model/lenet")
    for name in [*STRATEGIES, *BASELINES, "own.py:Rule"]:
        if name == DEFAULT:
            continue
        run = _RUN
        floor = "run/fedavg"
        if strategy_class(name).needs_sgd:
            run = _SGD
            floor = "run/sgd"
        if name == "fedbn":  # It needs BatchNorm.
            run = heavy.but(model="cifar100-cnn")
            floor = "model/cifar100-cnn"
        where = CROSSED if name in ("fedprox", "fedadam", "fedper", "local") else LARGE
        yield Case(f"strategy/{name.partition('.')[0]}", run.but(strategy=name), where, floor)
    yield Case("evaluate/server", _RUN.but(validation="server"), CROSSED, "run/fedavg")
    yield Case("evaluate/absent", _RUN.but(available="0:1-1"), CROSSED, "run/fedavg")
    yield Case("shapley/round", _ONE_ROUND.but(shapley=True, sample=BySize(1_000, 5_000)), CROSSED, "model/course-cnn")
    yield Case("checkpoint/resume", _RUN, CROSSED, "model/course-cnn", after="model/course-cnn")
    yield Case("checkpoint/finished", _RUN, floor="load/warm", after="run/fedavg")
    yield Case(
        "report/horizontal", Invocation("report", OUT), CROSSED, Code("import pandas, matplotlib.figure"), "run/fedavg"
    )
    predict = {"output": f"{OUT}.csv"}
    for kind, source, after, floor in (
        ("npz", "images.npz", "run/fedavg", "import torch, pandas, numpy; numpy.load('images.npz')['x_test']"),
        ("pictures", "pictures", "run/fedavg", "import torch, pandas; " + _PICTURES),
        ("csv", "a.csv", "run/table", "import torch; " + _PANDAS + "read_csv('a.csv')"),
    ):
        yield Case(
            f"predict/{kind}", Invocation("horizontal predict", OUT, source, **predict), CROSSED, Code(floor), after
        )


def _vertical() -> Iterator[Case]:
    yield Case("vertical/pima", Invocation("vertical pima", **_QUIET), _in("small"))
    yield Case("vertical/run", _COMPARE)
    yield Case("vertical/finished", _COMPARE, CROSSED, Code(_PANDAS + "read_csv('pair/a.csv')"), "vertical/run")
    yield Case("report/vertical", _COMPARE.but(report=True), CROSSED, "vertical/finished", "vertical/run")
    predict = Invocation("vertical predict", OUT, ["a.csv", "b.csv"], output=f"{OUT}.csv")
    floor = Code("import torch; " + _PANDAS + "read_csv('a.csv').merge(pd.read_csv('b.csv'), on='id')")
    yield Case("predict/vertical", predict, CROSSED, floor, "vertical/run")
    yield Case("million", Invocation("vertical run", ["a.csv", "b.csv"], out=OUT, **_KEYS), (("million", "cli"),))


def _networked() -> Iterator[Case]:
    def federation(package: str, port: int, server: Invocation, **parties: Invocation) -> list[Invocation]:
        at = f"127.0.0.1:{port}"
        common = {"certs": "../certs", "report": False}
        joins = [call.but(name=name, server=at, out=f"{OUT}-{name}", **common) for name, call in parties.items()]
        return [server.but(listen=at, out=OUT, **{package: ",".join(parties)}, **common), *joins]

    def split(folder: str) -> list[Invocation]:
        server = Invocation("vertical serve", f"{folder}/a.csv", epochs=3, ledger=f"{OUT}-ledger", **_KEYS)
        return federation(
            "parties", 19093, server, north=Invocation("vertical join", f"{folder}/b.csv", id="id", yes=True)
        )

    sites = {name: Invocation("horizontal join", f"{name}.npz") for name in ("north", "south")}
    calls = federation("sites", 19092, Invocation("horizontal serve", rounds=2), **sites)
    yield Case("network/horizontal", calls, CROSSED, "run/fedavg")
    yield Case("network/vertical", split("pair"), CROSSED, "vertical/run")
    yield Case("network/matched", split("matched"), LARGE)
    yield Case("network/psi", split("apart"), LARGE, "network/matched")


CASES = {case.name: case for group in (_data, _horizontal, _vertical, _networked) for case in group()}
