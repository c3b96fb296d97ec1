import numpy as np
import pytest
import torch

from flkit.horizontal.models.architectures import ARCHITECTURES
from flkit.shared.tasks.classification import Classification
from flkit.shared.training import modules
from flkit.shared.training.isolation import seeded
from flkit.shared.training.jobs import Job, TrainConfig
from flkit.shared.training.optimizer import OptimizerConfig
from flkit.shared.training.parallel import spread
from flkit.shared.training.planning import choose_plan
from flkit.shared.training.sources import DataSource, Samples


class RowFiles(DataSource):
    """One file for each row, read whenever a batch needs it."""

    def __init__(self, paths, y):
        self.paths = paths
        self.y = y
        self.task = Classification(tuple("abc"))

    def inputs(self, rows):
        return torch.from_numpy(np.stack([np.load(self.paths[row]) for row in rows])) / 255


@pytest.mark.parametrize(("name", "shape", "workers"), [("course-cnn", (3, 12, 12), 2), ("linear", (6,), 1)])
def test_a_source_that_reads_on_demand_trains_and_scores_as_arrays_in_memory_do(name, shape, workers, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (40, *shape), np.uint8)
    y = np.arange(40) % 3
    paths = [tmp_path / f"{row}.npy" for row in range(40)]
    for path, row in zip(paths, x, strict=True):
        np.save(path, row)
    files = RowFiles(paths, y)
    with seeded(0):
        model = torch.nn.Linear(6, 3) if name == "linear" else ARCHITECTURES[name](shape, 3)
    plan = choose_plan(model, files.inputs(np.arange(4)), device="cpu", precision="fp32")
    assert plan.replay
    start = modules.to_arrays(modules.tensors(model))
    config = TrainConfig(OptimizerConfig("adam", 0.01), batch_size=8, epochs=1)
    jobs = [Job(start, np.arange(seed, seed + 19), config, seed) for seed in range(16)] + [Job(start, np.arange(40))]

    def results(source):
        with spread(model, source, plan, workers=workers, most_jobs=len(jobs)) as stream:
            return [(result.weights, result.sums.scores()) for result in stream(jobs)]

    in_memory = Samples(x, y, files.task, np.zeros((), np.float32), np.array(255, np.float32))
    np.testing.assert_equal(results(files), results(in_memory))
