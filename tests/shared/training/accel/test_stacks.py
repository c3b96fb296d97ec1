import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from flkit import horizontal
from flkit.horizontal.models.architectures import ARCHITECTURES
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules, steppers
from flkit.shared.training.accel.replay import record
from flkit.shared.training.isolation import seeded
from flkit.shared.training.jobs import Job, JobFailure, TrainConfig
from flkit.shared.training.lockstep import Lockstep, run_together
from flkit.shared.training.loop import Trainer
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.shared.training.parallel import spread
from flkit.shared.training.plan import ExecutionPlan
from flkit.shared.training.planning import choose_plan
from flkit.shared.training.sources import Samples
from flkit.shared.training.stopping import StoppingRule

SGD = OptimizerConfig("sgd", 0.05, momentum=0.9)
ADAM = OptimizerConfig("adam", 0.01, eps=1e-3)


def samples(shape=(6,)):
    x = np.random.default_rng(0).standard_normal((200, *shape), np.float32)
    return Samples(
        x,
        x.reshape(200, -1)[:, :3].argmax(1),
        Classification(tuple("abc")),
        np.zeros((), np.float32),
        np.ones((), np.float32),
    )


@seeded(0)
def dense(dropout=0.3):
    return nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Dropout(dropout), nn.Linear(9, 3))


@seeded(0)
def convolutional():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(2), nn.Dropout(0.2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3))


def padded():
    """With no BatchNorm, short batches are filled up."""
    return dense()[::2]


def unlike_jobs(model):
    """They differ in all that one stack allows: weights, rows, last batch, optimizer, epochs and when they stop."""
    start = modules.to_arrays(modules.tensors(model))
    rng = np.random.default_rng(1)
    validation = np.arange(150, 200)
    configs = [
        TrainConfig(SGD, 8, 2),
        TrainConfig(replace(SGD, lr=0.01, mu=1.0, weight_decay=0.1), 8, 3),
        TrainConfig(ADAM, 8, 2, keep_optimizer=True),
        TrainConfig(ADAM, 8, 9, max_steps=7),
        TrainConfig(SGD, 8, 30, stopping=StoppingRule(patience=1)),
        TrainConfig(replace(ADAM, lr=0.1), 8, 30, stopping=StoppingRule(patience=2)),
    ]
    jobs = []
    for seed, (config, rows) in enumerate(zip(configs, (40, 17, 61, 29, 5, 37), strict=True)):
        noise = {n: rng.normal(0, 0.1, start[n].shape).astype(np.float32) for n in modules.trainable(model)}
        weights = start | {n: start[n] + noise[n] for n in noise}
        offsets = rng.random(3, np.float32)
        jobs.append(Job(weights, np.arange(rows), config, seed, {}, validation, noise, offsets if seed % 2 else None))
    return jobs


def assert_alike(found, due):
    for one, other in zip(found, due, strict=True):
        assert (one.steps, one.samples) == (other.steps, other.samples)
        assert one.sums.totals["loss"] == pytest.approx(other.sums.totals["loss"], rel=1e-4)
        np.testing.assert_array_equal(one.sums.confusion, other.sums.confusion)
        for name, array in other.weights.items():
            np.testing.assert_allclose(one.weights[name], array, atol=2e-4)


@pytest.mark.parametrize(
    ("make", "shape", "replay"),
    [(dense, (6,), False), (convolutional, (2, 6, 6), False), (lambda: dense(0.0), (6,), True), (padded, (6,), True)],
)
def test_a_stack_trains_each_copy_as_it_would_be_trained_alone(make, shape, replay):
    model = make()
    stacked, plain = (
        Trainer(model, samples(shape), plan) for plan in (ExecutionPlan(stack=8, replay=replay), ExecutionPlan())
    )
    jobs = unlike_jobs(model)
    for _ in range(2):  # The second time with the stack's tensors used, and with an optimizer that goes on.
        together = stacked.attempt(jobs)
        alone = plain(jobs)
        assert_alike(together, alone)
        assert len({outcome.steps for outcome in together}) > 3
        assert together[5].samples < 30 * 37
        jobs[2] = replace(jobs[2], optimizer_state=together[2].optimizer_state)
    assert together[2].optimizer_state["steps"][0] == alone[2].optimizer_state["steps"][0] == 32


def test_a_gpu_s_plan_trains_a_convolutional_stack_without_looking_at_a_value():
    """A CPU's record refuses any look, as a CUDA graph does."""
    model = convolutional()
    model[4].p = 0.0
    jobs = unlike_jobs(model)[:2]
    plan = ExecutionPlan(precision="bf16", channels_last=True, replay=True, stack=8)
    together = Trainer(model, samples((2, 6, 6)), plan).attempt(jobs)
    alone = Trainer(model, samples((2, 6, 6)), ExecutionPlan())(jobs)
    assert [one.sums.mean("loss") for one in together] == pytest.approx(
        [one.sums.mean("loss") for one in alone], rel=0.02
    )
    with pytest.raises(ValueError, match="depends on the data"):
        record(lambda batch: batch * batch.sum().item(), torch.ones(2))


def test_scoring_together_gives_each_job_its_own_sums():
    model = dense()
    rows = np.arange(200)
    stacked = Trainer(model, samples(), ExecutionPlan(stack=32))
    plain = Trainer(model, samples(), ExecutionPlan())
    many_models = [Job(job.weights, rows) for job in unlike_jobs(model) * 3]
    many_parts = [Job(many_models[0].weights, rows[start:end]) for start, end in ((0, 7), (7, 7), (7, 190))]
    for jobs in (many_models, many_parts):
        assert len(stacked.groups(jobs)) == 1
        assert_alike(stacked.attempt(jobs), [plain([job])[0] for job in jobs])


def test_one_copy_s_crash_or_divergence_leaves_the_others_of_its_stack_unharmed():
    model = dense()
    jobs = unlike_jobs(model)
    trainer = Trainer(model, samples(), ExecutionPlan(stack=8))
    lone_row = replace(jobs[0], rows=np.arange(1))
    wild = replace(jobs[0], config=TrainConfig(OptimizerConfig("sgd", 1e30), 8, 2))
    crash, diverged, *others = trainer.together([lone_row, wild, *jobs])
    assert isinstance(crash, JobFailure)
    assert diverged.sums.diverged
    assert_alike(others, Trainer(model, samples(), ExecutionPlan())(jobs))


def test_a_stack_that_does_not_fit_the_memory_is_halved(monkeypatch):
    model = dense()
    sizes = []
    forward = steppers.StackStepper._forward

    def short_of_memory(self, which, inputs):
        if len(self.models) > 3:
            raise torch.OutOfMemoryError
        sizes.append(len(self.models))
        return forward(self, which, inputs)

    monkeypatch.setattr(steppers.StackStepper, "_forward", short_of_memory)
    jobs = unlike_jobs(model)
    assert_alike(
        Trainer(model, samples(), ExecutionPlan(stack=8)).together(jobs),
        Trainer(model, samples(), ExecutionPlan())(jobs),
    )
    assert set(sizes) == {3}


class Own(nn.Module):
    def __init__(self, twist):
        super().__init__()
        self.twist = twist
        self.calls = 0
        self.first = nn.Linear(6, 6)
        self.last = nn.Linear(6, 3)
        self.register_buffer("seen", torch.zeros(()), persistent=False)

    def forward(self, x):
        return self.last(self.twist(self, x) + (0 if self.twist is unused else self.first(x)))


def unused(_, x):
    return x


def caches(self, x):
    self.calls = 0 if self.training else 1
    return x


class Drawing:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, _, x):
        return x * (self.rng.random() < 0.999)


def counts(self, x):
    self.calls += 1
    return x * (self.calls < 100)


@pytest.mark.parametrize(
    ("twist", "stacks"),
    [
        (lambda _, x: x.sin(), True),
        (lambda self, x: self.first(x), True),
        (lambda _, x: x if x.sum() > 0 else -x, False),
        (lambda _, x: x + 1e-6 * torch.randn_like(x), False),
        (lambda _, x: x * (random.random() < 0.999), False),
        (lambda self, x: x * (self.seen.add_(1) < 100), False),
        (counts, False),
        (caches, False),
        (Drawing(), False),
        (unused, False),
    ],
)
def test_a_user_s_model_is_stacked_only_if_that_changes_nothing_and_is_never_replayed_on_a_cpu(twist, stacks):
    plan = choose_plan(Own(twist), samples().inputs(np.arange(4)), device="cpu", precision="auto")
    assert (plan.stack > 1, plan.replay) == (stacks, False)


@pytest.mark.parametrize("mixer", [nn.Softmax(dim=0), nn.InstanceNorm1d(3, track_running_stats=True)])
def test_batches_are_not_padded_for_layers_that_mix_rows(mixer):
    model = nn.Sequential(nn.Unflatten(1, (3, 2)), mixer, nn.Flatten(), nn.Linear(6, 3))
    replayed, plain = (
        Trainer(model, samples(), ExecutionPlan(replay=r))(unlike_jobs(model)[:2]) for r in (True, False)
    )
    assert_alike(replayed, plain)


class Frozen(nn.Sequential):
    def __init__(self, _, n_classes):
        super().__init__(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, n_classes))

    def train(self, mode=True):
        super().train(mode)
        self[1].eval()


def test_a_train_method_that_returns_nothing_keeps_its_layer_frozen(tmp_path):
    run = horizontal.run(dataset="digits", model=Frozen, clients=20, rounds=1, out=tmp_path, report=False, workers=1)
    assert not run.model[1].running_mean.any()


def test_a_cpu_stacks_only_what_fits_its_cache():
    batch = samples().inputs(np.arange(4))
    sizes = [choose_plan(dense(), batch, device="cpu", precision="auto", batch_size=n).stack for n in (32, 100_000)]
    assert sizes == [32, 1]


@pytest.mark.parametrize(("name", "shape"), [("course-cnn", (1, 12, 12)), ("cifar100-cnn", (3, 8, 8)), ("mlp", (6,))])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_replayed_step_is_the_step_to_the_bit(name, shape, precision):
    with seeded(0):
        model = ARCHITECTURES[name](shape, 3)
    plan = ExecutionPlan("cpu", precision, True, len(shape) == 3)
    jobs = unlike_jobs(model)[:4] * 2
    jobs = [replace(job, rows=job.rows[: len(job.rows) // 8 * 8]) for job in jobs]  # Padding changes dropout's draws.
    replayed, eager = (Trainer(model, samples(shape), replace(plan, replay=r))(jobs) for r in (True, False))
    np.testing.assert_equal([one.weights for one in replayed], [one.weights for one in eager])


def tiny(shape, n_classes):
    layers = nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12), nn.Tanh(), nn.Dropout(0.1), nn.Linear(12, n_classes)
    return nn.Sequential(*layers)


def test_a_stacked_federation_depends_on_neither_workers_nor_interruptions(tmp_path):
    options = {"dataset": "digits", "model": tiny, "clients": 40, "alpha": 5, "report": False, "progress": False}
    whole = horizontal.run(**options, rounds=3, workers=1, out=tmp_path / "whole").summary
    horizontal.run(**options, rounds=1, workers=2, out=tmp_path / "resumed")
    resumed = horizontal.run(**options, rounds=3, workers=2, out=tmp_path / "resumed").summary
    assert whole["plan"]["stack"] > 1
    assert (whole["weights_sha256"], whole["history"]) == (resumed["weights_sha256"], resumed["history"])


def test_a_study_s_runs_can_share_stacks_and_score_as_they_do_apart(tmp_path, monkeypatch):
    (tmp_path / "tiny.py").write_text(
        "from torch import nn\ndef net(shape, n): return nn.Sequential(nn.Flatten(), nn.Linear(64, n))"
    )
    (study := tmp_path / "study.toml").write_text(
        'seeds = [0]\n[base]\ndataset = "digits"\nmodel = "tiny.py:net"\nrounds = 2\n'
        '[axes]\nstrategy = ["fedavg", "fedprox"]\nlr = [0.01, 0.001]'
    )
    apart = horizontal.study(study, out=tmp_path / "apart", report=False, progress=False)
    attempt = Trainer.attempt
    settings = []
    monkeypatch.setattr(ExecutionPlan, "across_runs", True)
    monkeypatch.setattr(
        Trainer, "attempt", lambda self, jobs: settings.append({job.config for job in jobs}) or attempt(self, jobs)
    )
    together = horizontal.study(study, out=tmp_path / "together", report=False, progress=False)
    assert max(map(len, settings)) == 4
    assert together.runs["test_loss"].tolist() == pytest.approx(apart.runs["test_loss"].tolist(), rel=1e-3)


def test_tasks_that_run_together_submit_their_jobs_together_and_keep_their_own_results_and_errors():
    jobs = unlike_jobs(dense())
    submitted = []

    def trainer(together):
        submitted.append(len(together))
        return [job.seed for job in together]

    def task(own_jobs, execute):
        with seeded(0):
            return [execute([job])[0] for job in own_jobs]

    tasks = [partial(task, jobs[:3]), partial(task, jobs[3:4]), partial(task, jobs[4:])]
    assert run_together(trainer, tasks) == [[0, 1, 2], [3], [4, 5]]
    assert submitted == [3, 2, 1]
    with pytest.raises(ZeroDivisionError):
        run_together(trainer, [*tasks, lambda execute: 1 / 0])


def test_runs_in_lockstep_unwind_when_it_ends_early():
    model = dense()
    data = samples()
    left = []

    def endless():
        try:
            with spread(model, data, ExecutionPlan(), workers=1, most_jobs=1) as execute:
                while list(execute(unlike_jobs(model)[:1])):
                    pass
        finally:
            left.append(1)

    with Lockstep() as lockstep:
        lockstep.start("a", endless)
        lockstep.start("b", endless)
        assert lockstep.wait(0.01) == []
        lockstep.start("not begun", endless)
    assert left == [1, 1]
