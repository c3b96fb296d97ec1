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
from ..dataset import SPLITS, Dataset, RawData
from ..splits import split_dataset

_TORCHVISION = {"fashion-mnist": "FashionMNIST", "mnist": "MNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
BUILT_IN = (*_TORCHVISION, "digits")
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
_TIMEOUT_SECONDS = 8


def load_built_in(name: str, *, split: str, data_dir: Path | None) -> Dataset:
    """Load a built-in set, with `split` either pooled or official.

    Decoding and splitting take seconds, so the result is cached beside the download.
    """
    root = data_dir or expanded(os.environ.get("FLKIT_DATA") or user_cache_path("flkit"))
    cache = root / f"{name}.{split}.v1.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(cache) as saved:
        classes = tuple(saved["classes"].tolist())
        rows = {part: saved[part] for part in SPLITS}
        return Dataset(name, saved["x"], saved["y"], classes, rows, pooled=split == "pooled", pixels=True)
    data = split_dataset(name, _read(name, root), split)
    with suppress(OSError):  # A shared, read-only data folder still works, only more slowly.
        _write_cache(data, cache)
    return data


def _write_cache(data: Dataset, cache: Path) -> None:
    """Write the file atomically, since other runs may be reading it."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
        draft = Path(scratch, cache.name)
        np.savez(draft, x=data.x, y=data.y, classes=data.classes, allow_pickle=False, **data.rows)
        draft.replace(cache)


def _read(name: str, root: Path) -> RawData:
    if name == "digits":
        return _read_digits()
    downloaded = root / "FashionMNIST/raw/t10k-labels-idx1-ubyte"
    if name == "fashion-mnist" and DEBIAN_FASHION.is_dir() and not downloaded.exists():
        return _read_debian_fashion()
    return _download(name, root)


def _read_digits() -> RawData:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = digits.images[:, None].astype(np.uint8)
    y = digits.target.astype(np.int64)
    return RawData(x, y, tuple("0123456789"), np.full(len(y), "train"), pixels=True)


def _read_debian_fashion() -> RawData:
    """Read Debian's copy of Fashion-MNIST. It is compressed anew, so torchvision would refuse its checksums."""

    def read(kind: str, header_bytes: int) -> list[Array]:
        files = [DEBIAN_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        return [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header_bytes) for file in files]

    images = [pixels.reshape(-1, 28, 28) for pixels in read("images-idx3", 16)]
    return _from_train_and_test(images, read("labels-idx1", 8), _FASHION_CLASSES)


def _download(name: str, root: Path) -> RawData:
    """Read a set through torchvision, which downloads it unless it is in `root`."""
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
    images = [np.asarray(part.data) for part in parts]
    labels = [np.asarray(part.targets) for part in parts]
    return _from_train_and_test(images, labels, tuple(parts[0].classes))


def _from_train_and_test(images: list[Array], labels: list[Array], classes: tuple[str, ...]) -> RawData:
    """Join the training and the test images, and put their channels first."""
    x = np.concatenate(images)
    x = x[:, None] if x.ndim == 3 else np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    given_split = np.repeat(["train", "test"], [len(part) for part in labels])
    return RawData(x, np.concatenate(labels).astype(np.int64), classes, given_split, pixels=True)
