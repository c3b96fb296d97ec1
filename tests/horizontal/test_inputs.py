"""What a model sees of arrays, in training, in prediction, and in a run that is continued."""

import numpy as np
import pytest
from torch import nn

from flkit import horizontal
from flkit.horizontal import InputError
from flkit.shared.storage.run_folder import MANIFEST, RunFolder


class Words(nn.Module):
    def __init__(self, shape, n_classes):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.out = nn.Linear(8, n_classes)

    def forward(self, ids):
        return self.out(self.embedding(ids).amax(1))


def save(x, y):
    np.savez("data.npz", x_train=x[:450], y_train=y[:450], x_test=x[450:], y_test=y[450:])


@pytest.fixture
def series():
    """Pressure in pascals says nothing, and a faint vibration gives the class."""
    y = np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 2, 32)) * [[500], [0.01]] + [[101_000], [0]]
    x[:, 1] += 0.01 * y[:, None]
    save(x, y)
    return x, y


def test_token_ids_reach_an_embedding_in_training_and_prediction(run):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    ids = rng.integers(2, 20, (600, 5))
    ids[np.arange(600), rng.integers(0, 5, 600)] = y
    save(ids, y)
    result = run(dataset="data.npz", model=Words, partition="iid", rounds=8, lr=0.05)
    assert result.summary["test"]["accuracy"] > 0.95
    assert "integer ids" in result.summary["inputs"]
    assert result.summary["inputs"] in " ".join(repr(result).split())
    assert result.inputs(ids).tolist() == ids.tolist()
    assert (result.predict(ids)["prediction"] == y.astype(str)).mean() > 0.95
    with pytest.raises(InputError, match="has fractions"):
        result.predict(ids / 7)


def test_channels_in_different_units_are_learned_from(run, series):
    x, y = series
    result = run(dataset="data.npz", partition="iid", rounds=4)
    assert result.summary["test"]["accuracy"] > 0.95
    assert "in each of 2 channels" in result.summary["inputs"]
    assert (horizontal.load(result.folder).predict(x)["prediction"] == y.astype(str)).mean() > 0.95
    with pytest.raises(InputError, match="holds another run"):
        run(dataset="data.npz", partition="iid", rounds=4, scaling="none", out=result.folder)


def test_a_run_begun_under_the_earlier_rule_keeps_its_scaling_and_says_so(run, series):
    # Before the rule existed, every such array was divided by its range, and the records named no method.
    whole = run(dataset="data.npz", scaling="range", rounds=2)
    folder = RunFolder(run(dataset="data.npz", scaling="range", rounds=1).folder)
    manifest = folder.manifest()
    for part in ("identity", "spec", "data"):
        manifest[part] = {key: v for key, v in manifest[part].items() if key not in ("scaling", "scaling_note")}
    folder.write_json(MANIFEST, manifest)

    continued = run(dataset="data.npz", rounds=2, out=folder.path)
    assert continued.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert "An earlier flkit began this run" in continued.summary["inputs"]
    assert continued.inputs(series[0]).equal(whole.inputs(series[0]))
    assert run(dataset="data.npz", rounds=2).manifest["identity"] != continued.manifest["identity"]
