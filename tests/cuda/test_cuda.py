"""What only a GPU can show. These tests are skipped on a machine that has none."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from flkit import horizontal
from flkit.horizontal.strategies.registry import BUILT_IN
from flkit.shared.parallel.devices import InsufficientMemoryError, cuda_is_usable

pytestmark = pytest.mark.skipif(not cuda_is_usable(), reason="needs a CUDA device")

SGD = {"optimizer": "sgd", "lr": 0.02, "select": "last"}


def weights(result):
    return load_file(result.folder / "model.safetensors")


def assert_same_weights(found, expected, atol=2e-4):
    assert weights(found).keys() == weights(expected).keys()
    for name, array in weights(expected).items():
        np.testing.assert_allclose(weights(found)[name], array, atol=atol, err_msg=name)


def convolutional(input_shape, n_classes):
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(4, 6, 3), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, n_classes))


class Branching(nn.Module):
    """It looks at a value, so it can be neither stacked nor recorded."""

    def __init__(self, input_shape, n_classes):
        super().__init__()
        self.linear = nn.Linear(64, n_classes)

    def forward(self, x):
        logits = self.linear(x.flatten(1))
        return logits if logits.abs().max() < 1e3 else logits / 2


class Greedy(Branching):
    """It asks for more memory than any card has, but only for a whole batch, which no trial step uses."""

    def forward(self, x):
        if self.training and len(x) == 32:
            torch.empty(2**40, device=x.device)
        return super().forward(x)


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_every_strategy_gives_in_fp32_what_it_gives_on_a_cpu(run, strategy):
    options = {"strategy": strategy, "model": convolutional, "clients": 6, **SGD}
    assert_same_weights(run(device="cuda", **options), run(**options))


@pytest.mark.parametrize("model", ["mlp", Branching])
def test_other_models_give_in_fp32_what_they_give_on_a_cpu(run, model):
    assert_same_weights(run(device="cuda", model=model, **SGD), run(model=model, **SGD), atol=2e-3)


def test_the_default_takes_the_gpu_with_every_speed_up_and_learns(run):
    result = run(device="auto", precision="auto", model="course-cnn", rounds=12, local_epochs=3, alpha=100)
    plan = result.summary["plan"]
    assert (plan["device"], plan["precision"], plan["replay"]) == ("cuda", "bf16", True)
    assert result.summary["test"]["accuracy"] > 0.85
    assert next(result.model.parameters()).is_cpu


def test_a_run_that_is_extended_ends_as_one_that_was_not_stopped(run, tmp_path):
    options = {"device": "cuda", "model": convolutional, "strategy": "scaffold", **SGD}
    run(rounds=1, out=tmp_path / "extended", **options)
    assert_same_weights(run(rounds=3, out=tmp_path / "extended", **options), run(rounds=3, **options))


def test_runs_that_a_study_trains_together_end_as_they_do_alone(run, tmp_path):
    (tmp_path / "study.toml").write_text(
        'seeds = [0, 1]\n[base]\ndataset = "digits"\nmodel = "mlp"\nclients = 3\nrounds = 2\noptimizer = "sgd"\n'
        'precision = "fp32"\ndevice = "cuda"\n[axes]\nlr = [0.01, 0.03]\n'
    )
    horizontal.study(tmp_path / "study.toml", out=tmp_path / "study", report=False, progress=False)
    runs = [horizontal.load(path.parent) for path in (tmp_path / "study").rglob("model.safetensors")]
    assert len(runs) == 4
    for together in runs:
        spec = together.summary["spec"]
        assert_same_weights(together, run(optimizer="sgd", lr=spec["lr"], seed=spec["seed"]), atol=2e-3)


def test_a_lack_of_memory_ends_the_run_and_is_no_absence(run):
    with pytest.raises(InsufficientMemoryError, match="memory ran out"):
        run(device="cuda", model=Greedy)


def test_a_run_leaves_the_callers_generator_and_tf32_setting_alone(run):
    before = torch.cuda.get_rng_state(), torch.backends.cudnn.conv.fp32_precision
    run(device="cuda", model="course-cnn")
    assert torch.equal(torch.cuda.get_rng_state(), before[0])
    assert torch.backends.cudnn.conv.fp32_precision == before[1]
