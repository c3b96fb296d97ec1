import pickle
import shutil
import struct
import urllib.error
import urllib.request

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.datasets import cifar

from flkit.datasets import loading as images
from flkit.datasets.images import builtin
from flkit.datasets.pima import load_pima, standardized
from flkit.datasets.scaling import scaling_for
from flkit.shared.errors import InputError


@pytest.fixture(autouse=True)
def no_network_or_cache(monkeypatch, tmp_path):
    def unreachable(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", unreachable)
    monkeypatch.setenv("FLKIT_DATA", str(tmp_path / "cache"))


def write_idx(folder):
    """Every pixel of an image holds its label."""
    folder.mkdir(parents=True)
    for part, rows in (("train", 150), ("t10k", 50)):
        y = np.arange(rows, dtype=np.uint8) % 10
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, rows) + y.tobytes())
        header = struct.pack(">4i", 0x803, rows, 28, 28)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(header + y.repeat(784).tobytes())


@pytest.mark.skipif(not builtin.DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_real_fashion_mnist_is_pooled_and_split_by_class():
    data = images.load("fashion-mnist")
    assert (data.shape, scaling_for(data).offset, scaling_for(data).scale) == ((1, 28, 28), 0, 255)
    for split, each in (("train", 4200), ("validation", 700), ("test", 2100)):
        assert np.bincount(data.y[data.rows[split]]).tolist() == [each] * 10
    assert len(np.unique(np.concatenate(list(data.rows.values())))) == 70_000


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_idx_files_in_torchvision_s_layout(name, folder, tmp_path):
    write_idx(tmp_path / folder / "raw")
    data = images.load(name, data_dir=tmp_path)
    assert [len(rows) for rows in data.rows.values()] == [120, 20, 60]
    assert (data.x[:, 0, 5, 5] == data.y).all()
    assert images.load(name, data_dir=tmp_path, split="official").rows["test"].tolist() == list(range(150, 200))


@pytest.mark.parametrize(("name", "kind", "n"), [("cifar10", cifar.CIFAR10, 10), ("cifar100", cifar.CIFAR100, 100)])
def test_cifar_in_torchvision_s_layout(name, kind, n, tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    folder = tmp_path / kind.base_folder
    y = np.arange(5 * n) % n
    folder.mkdir()
    x = np.zeros((len(y), 3, 32, 32), np.uint8)
    x[:, 2, 0, 1] = y
    for file, _ in kind.train_list + kind.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": x.reshape(len(y), -1), "labels": y.tolist()}))
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: [f"c{i}" for i in range(n)]}))
    data = images.load(name, data_dir=tmp_path)
    assert (data.shape, data.classes[3]) == ((3, 32, 32), "c3")
    assert (data.x[:, 2, 0, 1] == data.y).all()


def test_the_cache_gives_the_same_data_and_mends_itself(tmp_path):
    write_idx(tmp_path / "cache/MNIST/raw")
    first = images.load("mnist").fingerprint
    (cache,) = (tmp_path / "cache").glob("*.npz")
    cache.write_bytes(cache.read_bytes()[:1000])
    assert images.load("mnist").fingerprint == first
    shutil.rmtree(tmp_path / "cache/MNIST")
    assert images.load("mnist").fingerprint == first


@pytest.mark.parametrize(("name", "cure"), [("fashion-mnist", "dataset-fashion-mnist"), ("cifar10", "--data-dir")])
def test_no_network_says_what_to_install_or_pass(name, cure, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "DEBIAN_FASHION", tmp_path / "absent")
    with pytest.raises(InputError, match=cure):
        images.load(name)


def test_pima_s_impossible_zeros_are_missing():
    table = load_pima()
    missing = {"Glucose": 5, "BloodPressure": 35, "SkinThickness": 227, "Insulin": 374, "BMI": 11}
    assert table.isna().sum().loc[lambda count: count > 0].to_dict() == missing
    assert (len(table), table["Outcome"].sum(), (table["Pregnancies"] == 0).sum()) == (768, 268, 111)


def test_pima_s_inputs_are_scikit_learn_s_from_the_training_rows_alone():
    table = load_pima().assign(constant=0.1, empty=np.nan)
    train = np.arange(0, 768, 2)
    steps = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
    np.testing.assert_allclose(standardized(table, train), steps.fit(table.iloc[train]).transform(table), atol=1e-6)
