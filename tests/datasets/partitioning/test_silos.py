import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flkit.datasets import PartitionSpec
from flkit.datasets.dataset import SPLITS, Dataset
from flkit.datasets.loading import load
from flkit.datasets.partitioning import schemes, table_one
from flkit.datasets.partitioning.partitions import partition
from flkit.datasets.partitioning.skew import hellinger
from flkit.datasets.splits import for_silos
from flkit.shared.errors import InputError


def like_cifar(classes=10):
    y = np.arange(60_000) % classes
    rows = np.split(np.arange(60_000), [43_000, 50_000])
    return for_silos(
        Dataset("cifar", y[:, None], y, tuple(map(str, range(classes))), dict(zip(SPLITS, rows, strict=True)))
    )


def deal(data, **options):
    return partition(data, PartitionSpec.build(options))


def test_table_one_is_exact_and_each_participant_splits_its_rows_70_30():
    data = like_cifar()
    dealt = deal(data, partition="paper-base")
    held = [np.append(rows["train"], rows["validation"]) for rows in dealt.rows]
    counts = np.array([np.bincount(data.y[rows]) for rows in held])
    assert counts.sum(axis=1).tolist() == [8907, 3486, 2001, 7562, 3398, 8670, 8219, 1805, 2496, 3418]
    assert np.array_equal(counts, table_one.COUNTS)
    assert np.abs(dealt.counts - 0.7 * counts).max() <= 1
    assert len(set(np.concatenate(held))) == counts.sum()
    assert np.concatenate(held).max() < 50_000 == data.rows["test"].min()


@pytest.mark.parametrize("options", [{"partition": "paper-base"}, {"quantity_alpha": 10, "alpha": 0.2}, {}])
def test_a_larger_federation_leaves_the_first_clients_their_rows(options):
    small, large = (deal(like_cifar(), clients=clients, population=10, **options) for clients in (4, 8))
    assert (len(small.rows), small.spec.clients) == (4, 4)
    np.testing.assert_equal(small.rows, large.rows[:4])


def test_other_classes_are_drawn_at_the_table_s_skew():
    base, drawn = (
        deal(like_cifar(100), **o) for o in ({"partition": "paper-base"}, {"quantity_alpha": 2.5, "alpha": 1})
    )
    assert base.spec == drawn.spec
    assert np.array_equal(base.counts, drawn.counts)


@given(
    st.lists(st.integers(1, 900), min_size=2, max_size=12), st.integers(1, 12), st.floats(0.01, 50), st.integers(0, 9)
)
def test_silos_deal_every_row_once(totals, clients, alpha, seed):
    counts = schemes.silos(np.array(totals), clients, alpha, 2.5, np.random.default_rng(seed))
    assert counts.min() >= 0
    assert counts.sum(axis=0).tolist() == totals


def test_sizes_follow_their_own_draw_whatever_the_label_skew():
    mild, high = (deal(like_cifar(), quantity_alpha=2.5, alpha=alpha).counts for alpha in (100, 0.2))
    assert np.abs(mild.sum(axis=1) - high.sum(axis=1)).max() <= 20
    assert mild.sum(axis=1).argmax() == 0
    assert hellinger(mild) < 0.1 < 0.6 < hellinger(high)


def test_a_set_with_no_test_split_of_its_own_still_gets_one():
    pooled = load("digits")
    silos = load("digits", split="silos")
    assert np.array_equal(pooled.rows["test"], silos.rows["test"])
    assert len(silos.rows["validation"]) / len(silos.rows["train"]) == pytest.approx(3 / 7, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"population": 5}, "too few for --clients 10"),
        ({"partition": "paper-base", "clients": 11}, "Table I has 10 clients"),
        ({"partition": "iid", "quantity_alpha": 1}, "does not go with the iid"),
    ],
)
def test_a_deal_that_cannot_be_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        deal(like_cifar(), **options)
