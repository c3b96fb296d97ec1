import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flkit.datasets.dataset import SPLITS, Dataset
from flkit.datasets.partitions import partition
from flkit.shared.errors import InputError


def dataset(sizes, held_out=1):
    """Each class has `size` training rows, and `size // held_out` in each other split."""
    parts = [np.repeat(np.arange(len(sizes)), np.array(sizes) // by) for by in (1, held_out, held_out)]
    y, edges = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    rows = dict(zip(SPLITS, np.split(np.arange(len(y)), edges[:-1]), strict=True))
    return Dataset("test", np.zeros((len(y), 1)), y, tuple(map(str, sizes)), rows)


def counts(data, clients, split="train"):
    return np.array([np.bincount(data.y[rows[split]], minlength=len(data.classes)) for rows in clients])


@given(
    sizes=st.lists(st.integers(20, 300), min_size=2, max_size=12),
    clients=st.integers(1, 20),
    alpha=st.none() | st.floats(1e-3, 1e4),
    seed=st.integers(0, 99),
)
def test_partitions_are_disjoint_and_complete_or_refused(sizes, clients, alpha, seed):
    data = dataset(sizes, held_out=6)
    try:
        dealt = partition(data, clients=clients, alpha=alpha, seed=seed)
    except InputError as error:
        refusal = str(error)
    else:
        refusal = None
        for split in SPLITS:
            assert sorted(np.concatenate([rows[split] for rows in dealt])) == list(data.rows[split])
        assert min(len(rows["train"]) for rows in dealt) >= 2
    assert refusal is None or (alpha is not None and "Raise --alpha" in refusal)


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
    table = counts(data, partition(data, clients=6, alpha=None, seed=0))
    assert np.ptp(table, axis=0).max() == np.ptp(table.sum(axis=1)) == 1


@pytest.mark.parametrize(("clients", "cure"), [(500, "Raise --alpha"), (9000, "--clients 5000 or fewer")])
def test_an_impossible_partition_says_what_to_change(clients, cure):
    with pytest.raises(InputError, match=cure):
        partition(dataset([1000] * 10), clients=clients, alpha=0.01, seed=0)
