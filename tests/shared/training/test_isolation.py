import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from flkit import vertical
from flkit.shared.training.isolation import paused, seeded


def draws():
    return torch.rand(()).item(), random.random(), np.random.random()  # noqa: NPY002


def in_threads(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(function, arguments))


def test_runs_in_threads_give_the_weights_of_the_same_runs_in_sequence(run, tmp_path):
    def dropping(shape, n_classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout1d(0.1), torch.nn.Linear(64, n_classes))

    def train(case):
        name, seed, workers = case
        if seed is None:
            options = {"folds": 2, "repeats": 1, "epochs": 2, "report": False, "progress": False}
            return vertical.pima(**options, workers=workers, out=tmp_path / name).summary["models"]
        return run(model=dropping, seed=seed, workers=workers, out=tmp_path / name).summary["weights_sha256"]

    cases = [(0, 1), (1, 1), (2, 2), (None, 1)]
    in_sequence = [train((f"sequence-{seed}", seed, 1)) for seed, _ in cases]
    assert in_threads(train, [(f"threads-{seed}", seed, workers) for seed, workers in cases]) == in_sequence


def test_paused_blocks_interleave_with_their_own_streams_and_leave_the_caller_s_alone():
    meeting = threading.Barrier(2, timeout=60)

    def stream(seed, wait=meeting.wait):
        found = []
        with seeded(0), seeded(seed):
            for _ in range(3):
                found.append(draws())
                with paused():
                    wait()
        return found

    before = torch.get_rng_state(), random.getstate()
    assert in_threads(stream, [1, 2]) == [stream(seed, wait=lambda: None) for seed in (1, 2)]
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == random.getstate()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fp32_is_not_rounded_to_tf32_or_bf16_and_the_user_s_setting_comes_back(device, monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda: torch.zeros(1))
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state: None)
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: None)
    backends = torch.backends
    used = (
        [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        if device == "cuda"
        else [backends.mkldnn.matmul]
    )
    for backend in used:
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    with seeded(0, device):
        assert {backend.fp32_precision for backend in used} == {"ieee"}
    assert {backend.fp32_precision for backend in used} == {"tf32"}
