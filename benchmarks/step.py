"""How far a training step on one core is from that core's arithmetic peak, which a large matrix product measures."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from flkit.horizontal.models.architectures import ARCHITECTURES
from flkit.shared.parallel.process import keep_freed_memory
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules
from flkit.shared.training.accel.kernels import product
from flkit.shared.training.jobs import Job, TrainConfig
from flkit.shared.training.loop import Trainer
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.shared.training.planning import choose_plan
from flkit.shared.training.sources import Samples

MODELS = {"course-cnn": ((1, 28, 28), 100), "cifar10-cnn": ((3, 32, 32), 50), "cifar100-cnn": ((3, 32, 32), 8)}
BATCH = 32
SIDE = 2048


def best(work: Callable[..., object], *arguments: object) -> float:
    """Return the shortest of five timings, in seconds."""

    def once() -> float:
        began = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - began

    return min(once() for _ in range(5))


keep_freed_memory()
torch.set_num_threads(1)
rng = np.random.default_rng(0)
matrix = torch.randn(SIDE, SIDE)
kinds = {"fp32": matrix, "bf16": matrix.bfloat16()}
peaks = {precision: 2 * SIDE**3 / best(product, one, one) for precision, one in kinds.items()}
print("peak GFLOP/s:", {precision: round(peak / 1e9) for precision, peak in peaks.items()})
for name, (shape, steps) in MODELS.items():
    rows = np.arange(steps * BATCH)
    model = ARCHITECTURES[name](shape, 10)
    images = rng.integers(0, 256, (len(rows), *shape), np.uint8)
    samples = Samples(
        images, rows % 10, Classification(tuple("0123456789")), np.zeros((), np.float32), np.array(255, np.float32)
    )
    job = Job(modules.to_arrays(modules.tensors(model)), rows, TrainConfig(OptimizerConfig("adam", 1e-3), BATCH, 1))
    with FlopCounterMode(display=False) as counter:
        model(samples.inputs(rows[:BATCH])).sum().backward()
    for precision in ("auto", "fp32"):
        plan = choose_plan(model, samples.inputs(rows[:4]), device="cpu", precision=precision)
        seconds = best(Trainer(model, samples, plan).attempt, [job]) / steps
        flops = counter.get_total_flops()
        share = flops / seconds / peaks[plan.precision]
        print(f"{name} {plan.precision}: {flops / 1e6:.0f} MFLOP in {seconds * 1e3:.1f} ms, {share:.0%} of the peak")
