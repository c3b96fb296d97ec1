"""flkit gives the same results without its speed-ups, and without the private parts of torch that they use."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

from flkit import vertical
from flkit.shared.training.accel import kernels, replay, stack


def convolutional(shape, n_classes):
    features = [nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(64, 800), nn.Tanh(), nn.Linear(800, n_classes))


def tiny(shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8, bias=False), nn.BatchNorm1d(8), nn.Linear(8, n_classes))


CASES = {
    "layers": {"model": convolutional, "strategy": "fedprox", "rounds": 1, "lr": 1e-4},
    "stack": {"model": tiny, "clients": 20, "alpha": 5, "optimizer": "sgd", "rounds": 1},
}


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), rtol=0, atol=2e-5)


def forbid_speed_ups(monkeypatch):
    monkeypatch.setenv("FLKIT_ACCELERATE", "0")
    monkeypatch.setattr(stack.Stack, "__init__", None)
    monkeypatch.setattr(replay, "record", None)
    monkeypatch.setattr(kernels, "product", None)


@pytest.mark.parametrize("case", CASES)
def test_a_federation_trains_the_same_with_the_speed_ups_switched_off(run, case, monkeypatch):
    fast = run(**CASES[case])
    assert fast.summary["plan"]["replay"]
    forbid_speed_ups(monkeypatch)
    plain = run(**CASES[case])
    assert plain.summary["plan"]["dropped"] == dict.fromkeys(
        ("quick_layers", "channels_last", "stack", "replay"), "FLKIT_ACCELERATE is 0."
    )
    assert_same_weights(plain, fast)


def pima_aucs(out):
    result = vertical.pima(
        folds=4, repeats=1, epochs=2, private_epochs=2, workers=1, report=False, progress=False, out=out
    )
    return [model["auc"]["mean"] for model in result.summary["models"].values()]


def remove_private_operators(monkeypatch):
    for name in dir(torch):
        if name.startswith(("_foreach_", "_fused_")):
            monkeypatch.delattr(torch, name)
    monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)


def test_a_vertical_comparison_scores_the_same_without_private_operators_or_speed_ups(monkeypatch):
    fast = pima_aucs("fast")
    remove_private_operators(monkeypatch)
    np.testing.assert_allclose(pima_aucs("public"), fast, atol=1e-3)
    forbid_speed_ups(monkeypatch)
    np.testing.assert_allclose(pima_aucs("plain"), fast, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_public_operators_stand_in_for_missing_private_ones(run, case, monkeypatch, request):
    expected = run(**CASES[case])
    remove_private_operators(monkeypatch)
    found = run(**CASES[case])
    assert found.summary["plan"] == expected.summary["plan"]
    assert_same_weights(found, expected)

    monkeypatch.delattr(torch.cpu, "get_capabilities")
    monkeypatch.setitem(sys.modules, "flkit.shared.training.accel.recorder", None)  # As when its imports fail.
    replay.missing_support.cache_clear()
    request.addfinalizer(replay.missing_support.cache_clear)
    found = run(**CASES[case])
    assert "lacks something that recording needs" in found.summary["plan"]["dropped"]["replay"]
    assert_same_weights(found, expected)
