"""The data sets that flkit knows by name."""

import gzip
import os
import socket
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from ...shared.arrays import Array
from ...shared.errors import InputError, describe
from ...shared.options import expanded
from ..dataset import SPLITS, Dataset, Source
from ..splits import split_source

_TORCHVISION = {"fashion-mnist": "FashionMNIST", "mnist": "MNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
BUILT_IN = (*_TORCHVISION, "digits")
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
_TIMEOUT_SECONDS = 8


def load_built_in(name: str, *, split: str, data_dir: Path | None) -> Dataset:
    """Decoding and splitting take seconds, with their imports, so the outcome is cached beside the download."""
    root = data_dir or expanded(os.environ.get("FLKIT_DATA") or user_cache_path("flkit"))
    cache = root / f"{name}.{split}.v1.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(cache) as saved:
        classes = tuple(saved["classes"].tolist())
        rows = {part: saved[part] for part in SPLITS}
        return Dataset(name, saved["x"], saved["y"], classes, rows, pooled=split == "pooled")
    data = split_source(name, _source(name, root), split)
    with suppress(OSError):  # A shared, read-only data folder still works, only more slowly.
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            np.savez(
                Path(scratch, cache.name), x=data.x, y=data.y, classes=data.classes, allow_pickle=False, **data.rows
            )
            Path(scratch, cache.name).replace(cache)
    return data


def _source(name: str, root: Path) -> Source:
    downloaded = root / "FashionMNIST/raw/t10k-labels-idx1-ubyte"
    if name == "fashion-mnist" and DEBIAN_FASHION.is_dir() and not downloaded.exists():
        return _debian_fashion()
    return _digits() if name == "digits" else _download(name, root)


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = digits.images[:, None].astype(np.uint8)
    y = digits.target.astype(np.int64)
    return Source(x, y, tuple("0123456789"), np.full(len(y), "train"))


def _debian_fashion() -> Source:
    """Debian compresses the files anew, so torchvision would refuse their checksums."""

    def read(kind: str, header: int) -> list[Array]:
        files = [DEBIAN_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        return [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header) for file in files]

    return _join([x.reshape(-1, 28, 28) for x in read("images-idx3", 16)], read("labels-idx1", 8), _FASHION_CLASSES)


def _download(name: str, root: Path) -> Source:
    from torchvision import datasets

    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torchvision sets none, and would hang behind a silent firewall.
    try:
        with redirect_stdout(sys.stderr):
            parts = [getattr(datasets, _TORCHVISION[name])(root, train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, HTTPException) as error:
        debian = "install Debian's dataset-fashion-mnist package, " if name == "fashion-mnist" else ""
        raise InputError(
            f"Could not download {name} into {root}. Connect to the internet, {debian}pass --data-dir with "
            f"torchvision's copy, or pass --dataset digits or your own .npz. ({describe(error)})"
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)
    return _join([np.asarray(p.data) for p in parts], [np.asarray(p.targets) for p in parts], tuple(parts[0].classes))


def _join(images: list[Array], labels: list[Array], classes: tuple[str, ...]) -> Source:
    x = np.concatenate(images)
    x = x[:, None] if x.ndim == 3 else np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    given = np.repeat(["train", "test"], [len(part) for part in labels])
    return Source(x, np.concatenate(labels).astype(np.int64), classes, given)
