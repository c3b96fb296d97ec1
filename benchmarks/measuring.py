"""What whole processes cost: wall time, CPU time and memory."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    """`gb` is the sampled peak of all processes together, with shared pages once. `output` is stdout and stderr."""

    seconds: float
    cpu: float
    gb: float
    output: str


def measure(*commands: Sequence[object], environment: Mapping[str, str] = {}, folder: Path | None = None) -> Cost:
    """Run the commands at once, until all have ended. The first to fail ends the others, and raises RuntimeError."""
    sizes = [0]
    done = threading.Event()
    began = time.perf_counter()
    before = os.times()

    def watch() -> None:
        # A sample stalls the process for milliseconds, so they grow rarer.
        while not done.wait(min(0.02 + (time.perf_counter() - began) / 10, 2)):
            with suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                sizes.append(sum(getattr(m := p.memory_full_info(), "pss", m.rss) for p in family))

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        running = [
            subprocess.Popen(list(map(str, command)), cwd=folder, env={**os.environ, **environment}, **streams)
            for command in commands
        ]
        threading.Thread(target=watch, daemon=True).start()
        try:
            while not any(codes := [process.poll() for process in running]) and None in codes:
                time.sleep(0.005)
        finally:
            seconds = time.perf_counter() - began
            done.set()
            for process in running:
                process.terminate()
                process.wait()
        log.seek(0)
        output = log.read()
        after = os.times()
    for command, code in zip(commands, codes, strict=True):
        if code:
            raise RuntimeError(f"{' '.join(map(str, command))} exited with {code}:\n{output[-2000:]}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(seconds, cpu, max(sizes) / 1e9, output)
