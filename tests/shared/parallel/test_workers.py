import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flkit.shared.parallel.workers import ProcessPool, _can_fork, worker_pool


@pytest.fixture(params=["fork", "spawn"])
def start_method(request, monkeypatch):
    monkeypatch.setenv("FLKIT_START_METHOD", request.param)


# The worker dies between the length of its reply and the reply itself.
HALF_A_REPLY = """
import os
from multiprocessing.connection import Connection
from flkit.shared.parallel.workers import worker_pool

def work(_):
    def cut_short(self, message):
        os.write(self.fileno(), message[:4])
        os._exit(9)
    Connection._send = cut_short

with worker_pool(work, workers=2, most_tasks=2) as run:
    list(run([0]))
"""


def test_a_worker_that_dies_within_its_reply_does_not_hang_the_pool(start_method):
    done = subprocess.run([sys.executable, "-c", HALF_A_REPLY], capture_output=True, text=True, timeout=120)
    assert "A worker process died" in done.stderr


def test_results_and_then_an_error_come_in_the_order_of_the_tasks(start_method):
    def work(size):
        if size < 0:
            raise ValueError(size)
        return np.full(size, size)

    sizes = [3_000_000, 1, 0, 70_000, 2, 5, 9]
    with worker_pool(work, workers=2, most_tasks=9) as run:
        results = run([*sizes, -1, -2])
        for size in sizes:
            np.testing.assert_array_equal(next(results), work(size))
        with pytest.raises(ValueError, match="-1"):
            next(results)


def test_a_task_in_a_process_of_its_own_ends_by_name(start_method, tmp_path):
    with ProcessPool() as pool:
        pool.start("write", lambda: (tmp_path / "done").touch())
        assert pool.wait(120) == ["write"]
        assert not pool.names
    assert (tmp_path / "done").exists()


def test_workers_are_not_forked_beside_a_user_s_thread():
    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(_can_fork).result()
        assert not _can_fork()


def test_workers_are_not_forked_once_ray_is_loaded(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", sys)
    assert not _can_fork()


def test_a_fork_waits_for_another_thread_s_seeded_block_and_can_seed_for_itself():
    from flkit.shared.training.isolation import seeded

    entered = threading.Event()
    events = []

    def hold():
        with seeded(1):
            entered.set()
            time.sleep(0.3)
            events.append("left")

    def draw(seed):
        with seeded(seed):
            return np.random.random()  # noqa: NPY002

    threading.Thread(target=hold, daemon=True).start()
    entered.wait()
    with worker_pool(draw, workers=2, most_tasks=1) as run:
        assert events == ["left"]
        assert list(run([5])) == [draw(5)]
