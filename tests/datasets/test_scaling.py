import numpy as np
import pytest
from sklearn.datasets import load_digits

from flkit.datasets import DataSpec
from flkit.datasets.input_statistics import InputStatistics
from flkit.datasets.loading import load
from flkit.datasets.scaling import Scaling, choose_scaling, scaling_for
from flkit.shared.errors import InputError

RNG = np.random.default_rng(0)
DIGITS = load_digits().images[:400]
NOISE = RNG.normal(size=(400, 2, 32))
SERIES = NOISE * [[500], [0.01]] + [[101_000], [0]]


def loaded(x, **more):
    y = np.arange(len(x)) % 2
    np.savez("data.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:], **more)
    return load("data.npz")


def seen(x, *arguments):
    """What a model gets of the training rows, and the same rows as they were given."""
    data = loaded(x)
    train = data.rows["train"]
    scaling = scaling_for(data, *arguments)
    stored = Scaling.from_json({"shape": data.shape, **scaling.to_json()})
    assert np.array_equal(stored.apply(data.x), scaling.apply(data.x))
    inputs = scaling.apply(data.x[train])
    return inputs.transpose(0, 2, 3, 1) if x.ndim == 4 else inputs.reshape(x[train].shape), x[train]


@pytest.mark.parametrize(
    "x",
    [
        (DIGITS - DIGITS.mean()) / DIGITS.std(),
        DIGITS / 20,
        DIGITS.reshape(400, -1) / 16,
        RNG.normal(0.2, 1.2, (400, 8, 8, 3)),
        RNG.uniform(-1, 1, (400, 5)),
        NOISE,
    ],
)
def test_prepared_floats_are_unchanged(x):
    inputs, given = seen(x)
    assert np.array_equal(inputs, given.astype(np.float32))


@pytest.mark.parametrize(
    ("x", "largest"),
    [(DIGITS, 16), (DIGITS.astype(np.uint8), 16), (DIGITS * 15.9375, 255), ((DIGITS * 4000).astype(np.uint16), 64_000)],
)
def test_pixels_are_divided_by_their_range(x, largest):
    inputs, given = seen(x)
    np.testing.assert_allclose(inputs, given / largest, rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "others"),
    [
        (SERIES, (0, 2)),
        (SERIES.transpose(0, 2, 1), (0, 1)),
        (NOISE * [[15], [0.4]] + [[80], [37]], (0, 2)),
        (RNG.normal(size=(400, 12, 6)) * 10.0 ** np.arange(-3, 9)[:, None], (0, 2)),
        (RNG.normal(size=(400, 8, 8, 3)) * [1, 30, 0.001], (0, 1, 2)),
        (DIGITS * 100 - 1000, (0, 1, 2)),
        (RNG.normal(size=(400, 4)) * [1, 1, 1, 0.001], 0),
        (RNG.integers(2, 200, (400, 12)), 0),
    ],
)
def test_other_arrays_are_standardized_per_feature_or_channel(x, others):
    inputs, given = seen(x)
    expected = (given - given.mean(axis=others, keepdims=True)) / given.std(axis=others, keepdims=True)
    np.testing.assert_allclose(inputs, expected, atol=1e-4)


@pytest.mark.parametrize("ids", [RNG.integers(0, 200, (400, 12)), 2**40 + RNG.integers(0, 9, (400, 3))])
def test_ids_reach_a_model_that_looks_them_up_exactly(ids):
    inputs, given = seen(ids, "auto", "ids")
    assert inputs.dtype == np.int64
    assert np.array_equal(inputs, given)
    assert seen(ids, "auto", "ids and values")[0].dtype == seen(ids)[0].dtype == np.float32


def test_the_option_overrides_the_rule():
    inputs, given = seen(DIGITS.astype(np.uint8), "none")
    assert np.array_equal(inputs, given)
    assert seen(DIGITS.astype(np.uint8), "standardize")[0].std() == pytest.approx(1)
    assert np.abs(seen(NOISE, "range")[0]).max() == 1
    with pytest.raises(InputError, match="--scaling is for arrays"):
        DataSpec.build({"dataset": "t.csv", "label": "y", "scaling": "none"})


def test_sites_pool_to_the_scaling_of_all_their_rows():
    data = loaded(SERIES + np.arange(400)[:, None, None] * [[9], [0.001]])
    parts = np.split(np.sort(data.rows["train"]), [20, 100])
    pooled = choose_scaling(InputStatistics.pool([InputStatistics.of_site(data, rows) for rows in parts]))
    whole = scaling_for(data)
    np.testing.assert_allclose([pooled.offset, pooled.scale], [whole.offset, whole.scale], rtol=1e-6)
