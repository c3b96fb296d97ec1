from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from flkit import datasets, horizontal
from flkit.datasets import loading as images
from flkit.datasets.partitioning import skew

COUNTS = np.array([[30, 10, 0], [10, 20, 10], [0, 5, 15]])


def test_published_values():
    expected = {"hd": 0.6263300022, "jsd": 0.5859142017, "emd": 0.30, "psi": 2.5425146555}
    assert skew.overall(COUNTS) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("clients", [1, 2, 13])
def test_like_clients_have_no_skew(clients):
    assert list(skew.overall(np.tile([7, 11, 3], (clients, 1))).values()) == pytest.approx([0] * 4, abs=1e-7)


def test_disjoint_clients_are_as_far_apart_as_can_be():
    found = skew.overall(np.eye(4, dtype=int) * 5)
    assert [found[name] for name in ("hd", "jsd", "emd")] == pytest.approx([1, 1, 0.75])


def test_distances_agree_with_their_definitions():
    counts = np.random.default_rng(0).integers(0, 9, (6, 5))
    shares = counts / counts.sum(axis=1, keepdims=True)
    pooled = counts.sum(axis=0) / counts.sum()
    pairs = [1 - np.sqrt(p * q).sum() for p, q in combinations(shares, 2)]
    assert skew.hellinger(counts) == pytest.approx(np.sqrt(np.mean(pairs)))
    assert skew.by_client(counts)["hd"] == pytest.approx(np.sqrt(1 - np.sqrt(shares * pooled).sum(axis=1)))
    assert skew.by_client(counts)["jsd"] == pytest.approx([jensenshannon(p, pooled, base=2) for p in shares])


def test_the_partition_shown_is_the_one_that_a_run_trains_on(run):
    options = {"dataset": "digits", "clients": 4, "target_hd": 0.5, "seed": 3}
    shown = horizontal.partition(**options)
    trained = run(**options)
    assert shown.counts.to_numpy().tolist() == trained.manifest["counts"]
    assert shown.summary["skew"] == trained.summary["skew"]
    assert shown.table["rows"].tolist() == [client["train_rows"] for client in trained.summary["clients"]]
    assert {path.stem for path in shown.folder.glob("report/*.png")} == {"bubbles", "stacked-bars", "quantity"}


def test_exploring_counts_each_split_and_samples_training_rows():
    found = datasets.explore("digits")
    data = images.load("digits")
    assert found.table.sum().to_dict() == {"train": 1078, "validation": 179, "test": 540}
    assert found.samples["y"].tolist() == np.repeat(np.arange(10), 10).tolist()
    training = {(data.x[row].tobytes(), data.y[row]) for row in data.rows["train"]}
    assert {(x.tobytes(), y) for x, y in zip(found.samples["x"], found.samples["y"], strict=True)} <= training
    assert (found.folder / "report/samples.png").exists()


def test_a_sample_keeps_the_splits_and_every_class():
    whole = images.load("digits")
    small = images.load_chosen(datasets.DataSpec(dataset="digits", sample=300))
    for split, rows in small.rows.items():
        assert set(rows) <= set(whole.rows[split])
        assert (small.class_counts(split) == np.ceil(whole.class_counts(split) * 300 / 1797)).all()
