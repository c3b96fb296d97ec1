import subprocess
import sys

# The worker dies between the length of its reply and the reply itself.
HALF_A_REPLY = """
import os
from multiprocessing.connection import Connection
from flkit.shared.workers import worker_pool

def work(_):
    def cut_short(self, header):
        os.write(self.fileno(), header)
        os._exit(9)
    Connection._send = cut_short
    return bytes(100_000)

with worker_pool(work, workers=2, most_tasks=2) as run:
    list(run([0]))
"""


def test_a_worker_that_dies_within_its_reply_does_not_hang_the_pool():
    done = subprocess.run([sys.executable, "-c", HALF_A_REPLY], capture_output=True, text=True, timeout=120)
    assert "A worker process died" in done.stderr
