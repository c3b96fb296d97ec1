"""The user's own encoders: which are accepted, how they train, and when two count as the same."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from flkit import vertical
from flkit.shared.storage.run_folder import RunFolder
from flkit.vertical import InputError, Spec
from flkit.vertical.data.folds import make_folds
from flkit.vertical.splitnn.trainer import SplitTrainer, TrainingJob, make_encoder_setup
from flkit.vertical.splitnn.user_encoders import UserEncoder
from flkit.vertical.tasks import make_task

SOURCE = """
from torch import nn
def make(inputs, embedding):
    return nn.Sequential(nn.Linear(inputs, embedding), nn.ReLU())
"""


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda inputs, _: nn.Linear(inputs, 3), r"shape \(2, 3\), not \(2, 16\)"),
        (lambda _, embedding: nn.Linear(99, embedding), "does not work on"),
        (nn.Linear(2, 16), "A built network cannot serve"),
        ({"lap": nn.Linear}, 'Did you mean "lab"'),
    ],
)
def test_an_unfit_encoder_is_refused(tables, compare, encoder, message):
    with pytest.raises(InputError, match=message):
        compare(tables, encoder=encoder)


def test_an_edited_encoder_is_another_run(tables, compare):
    compare(tables, out="one", encoder=lambda i, e: nn.Sequential(nn.Linear(i, e), nn.ReLU()))
    with pytest.raises(InputError, match=r"holds another run: encoder changed\. Choose"):
        compare(tables, out="one", encoder=lambda i, e: nn.Sequential(nn.Linear(i, e), nn.Tanh()))

    folder = RunFolder(Path("one"))
    folder.write_json("run.json", folder.manifest() | {"format": 2})
    with pytest.raises(InputError, match="did not record your encoder's source"):
        compare(tables, out="one", encoder=nn.Linear)


class LateNoise(nn.Linear):
    """Its argument shows neither in its weights, nor in its repr, nor in its first steps."""

    def __init__(self, inputs, embedding, noise):
        super().__init__(inputs, embedding)
        self.noise = noise
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x + self.noise * torch.randn_like(x) if self.calls > 5 else x)


def test_another_argument_is_another_run_and_the_same_one_is_not(tables, compare):
    quiet, noisy, again = (compare(tables, out=None, encoder=partial(LateNoise, noise=n)) for n in (0, 5, 0))
    assert quiet.folder == again.folder != noisy.folder
    assert quiet.summary["models"] != noisy.summary["models"]


def test_weights_that_the_encoder_loads_from_a_file_count_too(tables, compare):
    def pretrained(inputs, embedding):
        layer = nn.Linear(inputs, embedding)
        nn.init.constant_(layer.bias, json.loads(Path("bias.json").read_text()))
        return layer

    Path("bias.json").write_text("0")
    compare(tables, out="one", encoder=pretrained)
    Path("bias.json").write_text("1")
    with pytest.raises(InputError, match="holds another run: encoder"):
        compare(tables, out="one", encoder=pretrained)


def without_source():
    names = {"__name__": "__main__"}
    exec(SOURCE, names)
    return names["make"]


def test_an_encoder_without_source_trains_anew_and_overwrites_nothing(tables, compare):
    encoder = without_source()
    first, second = (compare(tables, out=None, encoder=encoder) for _ in range(2))
    assert first.folder != second.folder
    assert len(first.predict(tables, encoder=encoder)) == 300
    with pytest.raises(InputError, match="cannot tell whether this is the same one"):
        compare(tables, out=first.folder, encoder=encoder)


def test_predict_takes_the_same_source_anywhere_and_refuses_an_edit(tables, compare, monkeypatch):
    Path("own.py").write_text(SOURCE)
    result = compare(tables, encoder="lab=own.py:make")
    expected = result.predict(tables, encoder="lab=own.py:make")

    # Another version of torch may draw other initial weights.
    monkeypatch.setattr(nn.Linear, "reset_parameters", lambda layer: [nn.init.ones_(p) for p in layer.parameters()])
    Path("elsewhere").mkdir()
    Path("elsewhere/own.py").write_text(SOURCE)
    assert result.predict(tables, encoder="lab=elsewhere/own.py:make").equals(expected)

    Path("own.py").write_text(SOURCE.replace("ReLU", "Tanh"))
    with pytest.raises(InputError, match=r"code or the arguments of own\.py:make are not those of that training"):
        result.predict(tables, encoder="lab=own.py:make")
    with pytest.raises(InputError, match="cannot tell whether make is the same"):
        result.predict(tables, encoder={"lab": without_source()})


def test_a_model_that_was_stored_without_a_digest_still_predicts(tables, compare):
    Path("own.py").write_text(SOURCE)
    result = compare(tables, encoder="lab=own.py:make")
    expected = result.predict(tables, encoder="own.py:make")
    folder = RunFolder(result.folder / "model/parties/lab")
    stored = folder.read_json("party.json")
    del stored["encoder_digest"]
    folder.write_json("party.json", stored)
    assert vertical.predict(result.folder, tables, encoder="own.py:make").equals(expected)


def train_three_folds(factory):
    """Return each fold's encoder before and after training, and its predictions' accuracy."""
    inputs = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    labels = (inputs[:, 0] > 0).astype(np.int64)
    spec = Spec(folds=3, repeats=1, epochs=5, batch_size=16, lr=0.03, weight_decay=0)
    encoder = UserEncoder.of("own", factory)
    folds = make_folds(spec, labels)
    trainer = SplitTrainer(spec, make_task("binary", ("0", "1")), labels, {"a": encoder})
    for fold, model in zip(folds, trainer.fit([TrainingJob({"a": inputs}, fold) for fold in folds]), strict=True):
        accuracy = np.mean((model.predict(fold.test) > 0.5) == labels[fold.test])
        yield make_encoder_setup(spec, inputs, fold, 0, encoder).encoder, model.encoders["a"], accuracy


def test_gradient_hooks_are_kept():
    def with_frozen_weight(inputs, embedding):
        layer = nn.Linear(inputs, embedding)
        layer.weight.register_hook(torch.zeros_like)
        return layer

    for before, after, _ in train_three_folds(with_frozen_weight):
        assert torch.equal(before.weight, after.weight)
        assert not torch.equal(before.bias, after.bias)


class SparseBins(nn.Module):
    def __init__(self, inputs, embedding):
        super().__init__()
        self.table = nn.Embedding(2, embedding, sparse=True)

    def forward(self, x):
        return self.table((x[:, 0] > 0).long())


def test_sparse_embeddings_train():
    for before, after, accuracy in train_three_folds(SparseBins):
        assert not torch.equal(before.table.weight, after.table.weight)
        assert accuracy == 1
