import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from flkit.horizontal.models.architectures import ARCHITECTURES
from flkit.shared.parallel import workers
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules
from flkit.shared.training.isolation import seeded
from flkit.shared.training.jobs import Job, JobFailure, TrainConfig
from flkit.shared.training.loop import Trainer, batches
from flkit.shared.training.optimizer import Optimizer, OptimizerConfig
from flkit.shared.training.parallel import spread
from flkit.shared.training.plan import ExecutionPlan
from flkit.shared.training.planning import choose_plan
from flkit.shared.training.sources import Samples

TUNED = ExecutionPlan(quick_layers=True, channels_last=True, replay=True)
SGD = OptimizerConfig("sgd", 0.05, momentum=0.9)


def network(name="course-cnn", shape=(1, 28, 28), dropout=False):
    with seeded(0):
        model = ARCHITECTURES[name](shape, 10)
    for layer in model:
        if isinstance(layer, nn.Dropout) and not dropout:
            layer.p = 0.0
    return model


def samples(shape=(1, 28, 28)):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (40, *shape), dtype=np.uint8)
    y = rng.integers(0, 10, 40)
    return Samples(x, y, Classification(tuple("0123456789")), np.zeros((), np.float32), np.array(255, np.float32))


def trainer(model, shape=(1, 28, 28), plan=TUNED):
    return Trainer(model, samples(shape), plan)


def job(model, config, rows=40, seed=0):
    return Job(modules.to_arrays(modules.tensors(model)), np.arange(rows), config, seed)


def plain_loop(model, shape, steps, mu=0.0):
    """In float64, since one ReLU that rounding tips over changes a deep network's gradient visibly."""
    start = [p.detach().clone() for p in model.parameters()]
    model = copy.deepcopy(model).double()
    x = torch.from_numpy(samples(shape).x).double() / 255
    y = torch.from_numpy(samples(shape).y)
    optimizer = torch.optim.SGD(model.parameters(), SGD.lr, SGD.momentum)
    for _ in range(steps):
        optimizer.zero_grad()
        distance = sum((p - p0).square().sum() for p, p0 in zip(model.parameters(), start, strict=True))
        (nn.functional.cross_entropy(model(x), y) + mu / 2 * distance).backward()
        optimizer.step()
    return model.state_dict()


def update_error(outcome, start, expected):
    """The distance from the expected weights, as a share of how far those moved."""
    error = sum(np.square(outcome.weights[name] - expected[name].numpy()).sum() for name in start)
    return np.sqrt(error / sum(np.square(start[name] - expected[name].numpy()).sum() for name in start))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("course-cnn", (1, 28, 28)),
        ("course-cnn", (3, 32, 32)),
        ("course-cnn", (2, 14, 20)),
        ("course-cnn", (1, 9, 9)),
        ("cifar10-cnn", (3, 32, 32)),
        ("cifar100-cnn", (3, 8, 8)),
        ("lenet", (1, 28, 28)),
        ("mlp", (1, 28, 28)),
    ],
)
def test_the_tuned_step_agrees_with_the_plain_one_in_fp32(name, shape):
    model = network(name, shape)
    tuned = trainer(model, shape)
    task = job(model, TrainConfig(SGD, 40, 1))
    start = {name: task.weights[name] for name in modules.trainable(model)}
    assert update_error(tuned([task])[0], start, plain_loop(model, shape, 1)) < 5e-3


@pytest.mark.parametrize("size", [1, 3, 5, 7, 9])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (3, 1, 8), (2, 3, 6), (5, 4, 5), (1, 8, 16)])
@pytest.mark.parametrize("shape", [(2, 2), (6, 10)])
def test_the_fused_block_has_the_stock_layers_outputs_and_gradients(size, rows, inputs, outputs, shape):
    with seeded(0):
        stock = nn.Sequential(nn.Conv2d(inputs, outputs, size, padding="same"), nn.ReLU(), nn.AvgPool2d(2))
        x = torch.randn(rows, inputs, *shape, requires_grad=True)

    def results(model):
        y = model(x)
        return y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])

    for plan in (TUNED, ExecutionPlan(quick_layers=True)):
        torch.testing.assert_close(results(plan.prepare(stock)), results(stock), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 2), (6, 10), (13, 8), (5, 7)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quick_max_pooling_is_exact_and_gives_a_tie_to_one_pixel(shape, dtype):
    stock = nn.Sequential(nn.Identity(), nn.ReLU(), nn.MaxPool2d(2))
    with seeded(0):
        x = torch.randn(3, 5, *shape).to(dtype)
    x[0] = 1

    def results(model, x):
        y = model(x.requires_grad_())
        return y, *torch.autograd.grad(y, x, y.detach() - 1.5)

    for layout in (torch.channels_last, torch.contiguous_format):
        quick = results(TUNED.prepare(stock), x.clone(memory_format=layout))
        torch.testing.assert_close(quick, results(stock, x.clone()), rtol=0, atol=0)


def test_a_bf16_step_is_near_the_plain_one():
    model = network()
    plan = choose_plan(model, torch.rand(4, 1, 28, 28), device="cpu", precision="bf16")
    assert plan.precision == "bf16"
    tuned = trainer(model, plan=plan)
    task = job(model, TrainConfig(SGD, 40, 1))
    assert update_error(tuned([task])[0], task.weights, plain_loop(model, (1, 28, 28), 1)) < 0.1


def test_the_proximal_term_is_half_mu_times_the_squared_distance():
    model = network("mlp")
    tuned = trainer(model)
    task = job(model, TrainConfig(replace(SGD, mu=5.0), 40, 3))
    outcome = tuned([task])[0]
    assert update_error(outcome, task.weights, plain_loop(model, (1, 28, 28), 3, mu=5.0)) < 1e-3
    assert update_error(outcome, task.weights, plain_loop(model, (1, 28, 28), 3)) > 0.05


@pytest.mark.parametrize(
    ("descent", "reference"),
    [
        (OptimizerConfig("adam", 0.01, weight_decay=0.1), lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1)),
        (OptimizerConfig("sgd", 0.1, 0.9, 0.1), lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.1)),
        (OptimizerConfig("sgd", 0.1), lambda p: torch.optim.SGD(p, 0.1)),
        (OptimizerConfig("adam", 0.01, eps=0.5), lambda p: torch.optim.Adam(p, 0.01, eps=0.5)),
    ],
)
def test_the_optimizer_is_torchs_also_for_a_parameter_that_is_not_always_used(descent, reference):
    ours, theirs = ([nn.Parameter(torch.arange(1.0, 4.0)) for _ in range(2)] for _ in range(2))
    optimizer = Optimizer(dict(zip("ab", ours, strict=True)), descent)
    expected = reference(theirs)
    for step in range(6):
        for a, b in (ours, theirs):
            (a.sin().sum() + (b.cos().sum() if step % 2 else 0)).backward()
        optimizer.step()
        expected.step()
        expected.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_quick_dropout_drops_its_share_and_keeps_the_mean():
    dropout = TUNED.prepare(nn.Sequential(nn.Dropout(0.3)))
    ones = torch.ones(50, 20, 20, 20).to(memory_format=torch.channels_last)
    with seeded(0):
        first = dropout(ones)
        second = dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.003)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.out = nn.Linear(144, 2)

    def forward(self, x):
        return self.out(self.conv(x).view(len(x), -1))


class ReadsInside(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 2, 8), nn.ReLU())
        self.out = nn.Linear(2, 2)
        nn.init.zeros_(self.out.weight)

    def forward(self, x):
        before = self.body[0](x)
        return self.out((self.body[1](before) + self.training * before).flatten(1))


def test_the_trial_step_drops_only_what_a_model_does_not_tolerate():
    with seeded(0):
        batch = torch.randn(16, 3, 8, 8)
        views = Views()
        reads = ReadsInside()
    plan = choose_plan(views, batch, device="cpu", precision="fp32")
    assert plan == ExecutionPlan(quick_layers=True)
    assert set(plan.dropped) == {"channels_last", "stack", "replay"}
    assert "RuntimeError: view size is not compatible" in plan.dropped["channels_last"]
    assert choose_plan(network(dropout=True), torch.rand(4, 1, 28, 28), device="cpu", precision="fp32") == TUNED
    plan = choose_plan(reads, batch, device="cpu", precision="fp32")
    assert plan == ExecutionPlan(channels_last=True)
    assert plan.dropped["quick_layers"] == "It changed the model's train outputs in a trial step."


@pytest.mark.parametrize(("rows", "size", "lengths"), [(9, 4, [4, 5]), (10, 4, [4, 4, 2]), (1, 4, [1]), (2, 1, [1, 1])])
def test_a_last_batch_of_one_row_joins_the_one_before(rows, size, lengths):
    assert [len(batch) for batch in batches(torch.arange(rows), size)] == lengths


def test_a_crash_leaves_the_other_jobs_unharmed():
    model = network("cifar100-cnn", (3, 8, 8))
    tuned = trainer(model, (3, 8, 8))
    good = job(model, TrainConfig(SGD, 8, 1))
    before, crash, after = tuned([good, job(model, TrainConfig(SGD, 8, 1), rows=1), good])
    assert isinstance(crash, JobFailure)
    np.testing.assert_equal(after.weights, before.weights)


@pytest.mark.parametrize("accelerator", [False, True])
def test_forked_and_spawned_workers_give_this_process_s_outcomes(accelerator, monkeypatch):
    class FromACell(nn.Sequential):
        pass

    monkeypatch.setattr(workers.torch.accelerator, "is_available", lambda: accelerator)
    model = FromACell(network(dropout=True))
    model[0].linear3.bias.register_hook(lambda gradient: -gradient)
    tuned = trainer(model)
    jobs = [job(model, TrainConfig(SGD, 8, 1), rows, seed=rows) for rows in (10, 40, 3, 25)]
    with spread(model, samples(), TUNED, workers=2, most_jobs=4) as execute:
        np.testing.assert_equal([o.weights for o in execute(jobs)], [o.weights for o in tuned(jobs)])


def test_a_buffer_that_a_layer_replaces_is_returned_as_it_ends():
    class Counts(nn.Linear):
        def forward(self, x):
            self.rows = self.rows + len(x)
            return super().forward(x)

    model = Counts(5, 10)
    model.register_buffer("rows", torch.zeros(()))
    plan = choose_plan(model, torch.rand(4, 5), device="cpu", precision="fp32")
    outcomes = trainer(model, (5,), plan)([job(model, TrainConfig(SGD, 8, 1), rows=21)] * 16)
    assert {outcome.weights["rows"].item() for outcome in outcomes} == {21}


def test_a_layer_s_hook_still_runs():
    model = network()
    calls = []
    model.conv1.register_forward_hook(lambda *_: calls.append(1))
    TUNED.prepare(model)(torch.rand(2, 1, 28, 28))
    assert calls == [1]
