from pathlib import Path

import pytest
import torch
from torch import nn

from flkit import horizontal
from flkit.horizontal import FlkitError, InputError
from flkit.horizontal.models import loading
from flkit.horizontal.models.architectures import ARCHITECTURES

SOURCE = """
from torch import nn
from widths import HIDDEN

def Net(shape, n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, n_classes))
"""


@pytest.mark.parametrize(
    ("name", "shape", "classes", "parameters"),
    [
        ("course-cnn", (1, 28, 28), 10, 217_994),
        ("course-cnn", (3, 32, 32), 10, 280_218),
        ("cifar10-cnn", (3, 32, 32), 10, 122_570),
        ("cifar100-cnn", (3, 32, 32), 100, 331_556),
        ("lenet", (1, 28, 28), 10, 44_426),
    ],
)
def test_parameter_counts(name, shape, classes, parameters):
    assert sum(p.numel() for p in ARCHITECTURES[name](shape, classes).parameters()) == parameters


@pytest.mark.parametrize("model", ["my_net.py:Net", "my_net:Net"])
def test_a_model_from_a_file_or_a_module(run, model):
    Path("my_net.py").write_text(SOURCE)
    Path("widths.py").write_text("HIDDEN = 5")
    assert horizontal.load(run(model=model).folder).model[1].out_features == 5


def test_a_torchvision_model_takes_grey_images(run):
    result = run(model="shufflenet_v2_x0_5", rounds=1, batch_size=128)
    assert result.model(torch.zeros(2, 1, 8, 8)).shape == (2, 10)


def test_frozen_weights_stay_and_tied_weights_travel_once(run):
    def tied(shape, n_classes):
        first = nn.Linear(64, 64, bias=False)
        second = nn.Linear(64, 64, bias=False)
        frozen = nn.Linear(64, n_classes)
        second.weight = first.weight
        nn.init.constant_(frozen.requires_grad_(False).bias, 0.3)
        return nn.Sequential(nn.Flatten(), first, second, frozen)

    result = run(model=tied, strategy="fedadam")
    assert (result.model[3].bias == 0.3).all()
    assert result.summary["bytes"]["up"] == 6 * 4 * (4096 + 650)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("course_cnn", 'Did you mean "course-cnn"'),
        ("lenet", r"does not work on inputs of shape \(1, 8, 8\)"),
        ("absent.py:Net", "Cannot load absent.py"),
        (nn.Linear(1, 1), "not a built network"),
        (lambda shape, n: nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), r"shape \(2, 10\)"),
        (lambda shape, n: nn.Sequential(nn.Flatten(), nn.Linear(64, n), nn.Softmax(1)), "Remove its last softmax"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_anything_is_written(run, model, message):
    with pytest.raises(InputError, match=message):
        run(model=model, out="never")
    assert not Path("never").exists()


def test_a_client_that_raises_is_named(run):
    class Fragile(nn.Linear):
        def forward(self, x):
            if self.training and len(x) == 32:
                raise KeyError("no such thing")
            return super().forward(x.flatten(1))

    with pytest.raises(FlkitError, match=r"Client 0 failed\. KeyError: 'no such thing'"):
        run(model=lambda _, n: Fragile(64, n), workers=2)


def test_a_lazy_layer_and_a_counter_outside_the_weights_are_repeatable(run):
    class WarmsUp(nn.Module):
        def __init__(self, shape, n_classes):
            super().__init__()
            self.out = nn.LazyLinear(n_classes)
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return self.out(x.flatten(1)) * min(1, self.calls / 100)

    assert len({run(model=WarmsUp, workers=n).summary["weights_sha256"] for n in (1, 2)}) == 1


class Auxiliary(nn.Module):
    """Like GoogLeNet, it returns a second set of logits while it trains."""

    def __init__(self, shape, n_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU())
        self.main = nn.Linear(16, n_classes)
        self.side = nn.Linear(16, n_classes)

    def forward(self, x):
        hidden = self.body(x)
        return (self.main(hidden), self.side(hidden)) if self.training else self.main(hidden)


def test_a_strategy_s_own_loss_trains_auxiliary_heads_as_the_built_in_step_does(run):
    class SameLoss(horizontal.Strategy):
        def loss(self, client, inputs, targets):
            return super().loss(client, inputs, targets)

    built_in, own = (run(model=Auxiliary, strategy=strategy, optimizer="sgd") for strategy in ("fedavg", SameLoss))
    torch.testing.assert_close(own.model.state_dict(), built_in.model.state_dict())


@pytest.mark.parametrize("strategy", ["fedavg", "ditto"])
def test_a_hook_that_zeroes_every_gradient_keeps_the_weights_where_they_are(run, strategy):
    def silence(weight):
        weight.grad.zero_()

    def hooked(shape, n_classes):
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, n_classes))
        for weight in model.parameters():
            nn.init.constant_(weight, 0.5)
            weight.register_post_accumulate_grad_hook(silence)
        return model

    torch.testing.assert_close(run(model=hooked, strategy=strategy).model[1].weight, torch.full((10, 64), 0.5))


def test_a_stored_run_of_a_model_that_is_now_refused_still_opens_and_predicts(run, monkeypatch):
    Path("squashed.py").write_text(
        "from torch import nn\ndef Net(shape, n): return nn.Sequential(nn.Flatten(), nn.Linear(64, n), nn.Sigmoid())"
    )
    with pytest.raises(InputError, match=r'last layer, Sigmoid \("2"\)'):
        run(model="squashed.py:Net")
    with monkeypatch.context() as as_released:
        as_released.setattr(loading, "_check_trainable", lambda *_: None)
        stored = run(model="squashed.py:Net", rounds=1)
    rows = torch.eye(8).repeat(3, 1, 1).numpy()
    assert horizontal.load(stored.folder).predict(rows).equals(stored.predict(rows))
