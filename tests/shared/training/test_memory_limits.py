"""What happens when a model is large for the memory. The errors are raised by the test, as torch raises them."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch import nn

from flkit.shared.parallel.devices import InsufficientMemoryError
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules, parallel, planning
from flkit.shared.training.jobs import Job
from flkit.shared.training.loop import Trainer
from flkit.shared.training.plan import ExecutionPlan
from flkit.shared.training.sources import Samples

SAMPLES = Samples(
    np.eye(100, 64, dtype=np.float32), np.arange(100) % 3, Classification(tuple("abc")), np.zeros(()), np.ones(())
)


class Greedy(nn.Linear):
    """It runs out of memory on more than `fits` rows."""

    def __init__(self, n_classes, fits, error=torch.OutOfMemoryError("CUDA out of memory.")):  # noqa: B008
        super().__init__(64, n_classes)
        self.fits = fits
        self.error = error

    def forward(self, x):
        if len(x) > self.fits:
            raise self.error
        return super().forward(x.flatten(1))


def scores(model, plan):
    (result,) = Trainer(model, SAMPLES, plan)([Job(modules.to_arrays(modules.tensors(model)), np.arange(100))])
    return result.sums.scores()


def test_scoring_batches_are_halved_until_they_fit():
    model = Greedy(3, fits=100)
    expected = scores(model, ExecutionPlan())
    model.fits = 5
    assert scores(model, ExecutionPlan()) == pytest.approx(expected)
    model.fits = 0
    with pytest.raises(InsufficientMemoryError):
        scores(model, ExecutionPlan())


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), {"workers": 2}),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), {}),
        (MemoryError(), {"strategy": "fedsam"}),
    ],
)
def test_running_out_of_memory_ends_the_run_and_is_no_client_s_absence(run, error, options):
    with pytest.raises(InsufficientMemoryError, match=r"(?s)The memory ran out.*--batch-size"):
        run(model=lambda _, n_classes: Greedy(n_classes, 16, error), **options)


def test_a_large_model_scores_fewer_rows_at_once_but_never_fewer_than_it_trains_on(monkeypatch):
    model = nn.Sequential(nn.Conv1d(1, 100, 1), nn.Tanh(), nn.Flatten(), nn.Linear(1000, 3))

    def scoring_batch(memory, batch_size):
        monkeypatch.setattr(planning, "_CPU_SCORING_BYTES", memory)
        plan = planning.choose_plan(model, torch.rand(4, 1, 10), device="cpu", precision="fp32", batch_size=batch_size)
        return plan.scoring_batch

    # A row takes 1,010 floats: its inputs, and the activations of one layer.
    assert [scoring_batch(2**30, 8), scoring_batch(50 * 4040, 8), scoring_batch(50 * 4040, 64)] == [None, 50, 64]
    seen = []
    spy = Greedy(3, fits=100)
    spy.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    scores(spy, ExecutionPlan(scoring_batch=50))
    assert seen == [50, 50]


def test_a_gpu_gets_one_process_whatever_the_workers(monkeypatch):
    monkeypatch.setattr(parallel, "worker_pool", lambda *_, **__: pytest.fail("Workers were started."))
    with parallel.spread(nn.Linear(64, 3), SAMPLES, ExecutionPlan("cuda"), workers=8, most_jobs=8) as stream:
        assert list(stream([])) == []


def test_a_released_plan_loads_and_reasons_do_not_tell_plans_apart():
    stored = {
        "device": "cpu",
        "precision": "bf16",
        "quick_layers": True,
        "channels_last": True,
        "replay": True,
        "stack": 1,
    }
    plan = ExecutionPlan(**stored)
    explained = ExecutionPlan(**asdict(replace(plan, dropped={"stack": "It is too large."})))
    assert explained.dropped
    assert {explained} == {plan}
