from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flkit.datasets import PartitionSpec
from flkit.datasets.dataset import SPLITS, Dataset
from flkit.datasets.partitioning import partitions, skew
from flkit.shared.errors import InputError


def dataset(sizes, held_out=1):
    """Each class has `size` training rows, and `size // held_out` in each other split."""
    parts = [np.repeat(np.arange(len(sizes)), np.array(sizes) // by) for by in (1, held_out, held_out)]
    y = np.concatenate(parts)
    edges = np.cumsum([len(part) for part in parts])
    rows = dict(zip(SPLITS, np.split(np.arange(len(y)), edges[:-1]), strict=True))
    return Dataset("test", np.zeros((len(y), 1)), y, tuple(map(str, sizes)), rows)


def partition(data, **options):
    return partitions.partition(data, PartitionSpec.build(options)).rows


def counts(data, clients, split="train"):
    return np.array([np.bincount(data.y[rows[split]], minlength=len(data.classes)) for rows in clients])


@given(
    sizes=st.lists(st.integers(20, 300), min_size=2, max_size=12),
    clients=st.integers(1, 20),
    kind=st.sampled_from(["dirichlet", "capped", "quantity", "shards", "iid"]),
    alpha=st.floats(1e-3, 1e4),
    seed=st.integers(0, 99),
)
def test_partitions_are_disjoint_and_complete_or_refused(sizes, clients, kind, alpha, seed):
    data = dataset(sizes, held_out=6)
    try:
        dealt = partition(data, clients=clients, partition=kind, alpha=alpha, seed=seed)
    except InputError as error:
        refusal = str(error)
    else:
        refusal = None
        for split in SPLITS:
            assert sorted(np.concatenate([rows[split] for rows in dealt])) == list(data.rows[split])
        assert min(len(rows["train"]) for rows in dealt) >= 2
    assert refusal is None or (kind not in ("iid", "shards") and "Raise --alpha" in refusal)


def test_held_out_rows_follow_each_client_s_classes():
    data = dataset([600] * 10, held_out=6)
    dealt = partition(data, clients=10, alpha=0.1, seed=0)
    for split in ("validation", "test"):
        assert np.abs(counts(data, dealt, split) - counts(data, dealt) / 6).max() < 1


@pytest.mark.parametrize("alpha", [0.1, 1, 100])
def test_shares_have_the_dirichlet_s_variance(alpha):
    data = dataset([2000] * 200)
    shares = counts(data, partition(data, clients=10, alpha=alpha, seed=0)) / 2000
    assert shares.var() == pytest.approx(0.09 / (10 * alpha + 1), rel=0.15)


def test_iid_is_as_even_as_can_be():
    data = dataset([13, 101, 7, 55])
    table = counts(data, partition(data, clients=6, partition="iid", seed=0))
    assert np.ptp(table, axis=0).max() == np.ptp(table.sum(axis=1)) == 1


@pytest.mark.parametrize(("clients", "cure"), [(500, "Raise --alpha"), (9000, "--clients 5000 or fewer")])
def test_an_impossible_partition_says_what_to_change(clients, cure):
    with pytest.raises(InputError, match=cure):
        partition(dataset([1000] * 10), clients=clients, alpha=0.01, seed=0)


def test_shards_give_equal_clients_with_few_classes():
    data = dataset([600] * 10)
    table = counts(data, partition(data, clients=20, shards=3))
    assert set(table.sum(axis=1)) == {300}
    assert (table > 0).sum(axis=1).max() == 3


def test_quantity_skew_leaves_the_labels_alike():
    data = dataset([6000] * 10)
    table = counts(data, partition(data, partition="quantity", alpha=2))
    assert table.sum(axis=1).max() > 3 * table.sum(axis=1).min()
    assert np.ptp(table, axis=1).max() <= 1


def test_a_capped_client_gets_no_more_once_it_has_an_even_share():
    data = dataset([600] * 10)
    table = counts(data, partition(data, partition="capped", alpha=0.1))
    full_before = (table.cumsum(axis=1) - table) >= 600
    assert full_before.any()
    assert not table[full_before].any()


@pytest.mark.parametrize(("clients", "target"), [(10, 0.05), (10, 0.5), (10, 0.9), (3, 0.4), (100, 0.7)])
def test_a_target_distance_is_met_by_an_alpha_that_repeats_it(clients, target):
    data = dataset([3000] * 10)
    found = partitions.partition(data, PartitionSpec(clients=clients, target_hd=target, seed=4))
    assert skew.hellinger(found.counts) == pytest.approx(target, abs=0.01)
    assert (counts(data, partition(data, clients=clients, alpha=found.spec.alpha, seed=4)) == found.counts).all()


def test_a_distance_out_of_reach_names_the_nearest():
    with pytest.raises(InputError, match=r"The nearest is 0\.[5-8]"):
        partition(dataset([600] * 2), clients=20, target_hd=0.99)


@pytest.mark.parametrize(
    "content",
    [
        b"60,120,180\n30,10,0\n0,20,90\n",
        b"\xef\xbb\xbf180;60;120\r\n0;30;10\r\n90;0;20\r\n;;\r\n",
        b"Rows a client\n\n60,120,180,\n30,10,0,\n0,20,90,\n",
        b"60,120,hospital,180,remarks\n3.0E+01,10,north,0,\n0,20,south,90,new in 2024\n",
        b"client, 60, 120, 180\nnorth, 30, 10, 0\n\nsouth, 0, 20.0, 90",
        ",0,1,2\n0,30,10,0\n1,0,20,90\n".replace(",", "\t").encode("utf-16"),
    ],
)
def test_a_table_of_counts_is_dealt_exactly(content):
    Path("c.csv").write_bytes(content)
    data = dataset([60, 120, 180], held_out=10)
    dealt = partition(data, counts="c.csv")
    assert counts(data, dealt).tolist() == [[30, 10, 0], [0, 20, 90]]
    assert counts(data, dealt, "test").tolist() == [[3, 1, 0], [0, 2, 9]]
    assert not set(dealt[0]["train"]) & set(dealt[1]["train"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("60,120\n1,2\n", 'no column for class "180"'),
        ("60,120,18\n1,2,3\n", 'Did you mean "180"'),
        ("60,120,180,60\n1,2,3,4\n", '"60" twice'),
        ("60,120,180\n1,-2,3\n", 'client 0 has "-2"'),
        ("60,120,180\n1,1.000,3\n", 'client 0 has "1.000"'),
        ("60,120,180\n1,2,3\n1,2,\n", 'client 1 has ""'),
        ("60,120,180\n1,2,3\n1,2\n", "Line 3 .* has 2 cells"),
        ("60,120,180\n1,2,3\n0,0,0\n", "client 1 has under 2 rows"),
        ("60,120,180\n40,0,0\n21,0,0\n", 'assigns 61 rows of class "60"'),
        ("client,60,120,180\na,1,2,3\nTotal,1,2,3\n", "row of totals"),
        ('60,120,180\n"1,250",2,3\n', 'assigns 1250 rows of class "60"'),
        ("60,120,180\n0.250,0.500,0.250\n", 'client 0 has "0.250"'),
        ("60,120,180,240\n1,2,3,4\n", '"240", no class'),
        ("60,120,180\n", "0 rows under its header"),
        ("", "is empty"),
    ],
)
def test_a_bad_table_of_counts_is_refused(text, message):
    Path("c.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        partition(dataset([60, 120, 180]), counts="c.csv")
