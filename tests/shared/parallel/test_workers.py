import subprocess
import sys

import numpy as np
import pytest

from flkit.shared.parallel.workers import worker_pool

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


def test_a_worker_that_dies_within_its_reply_does_not_hang_the_pool():
    done = subprocess.run([sys.executable, "-c", HALF_A_REPLY], capture_output=True, text=True, timeout=120)
    assert "A worker process died" in done.stderr


def test_results_and_then_an_error_come_in_the_order_of_the_tasks():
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
