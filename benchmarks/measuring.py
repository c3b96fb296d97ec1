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
    """What some commands took.

    Attributes:
        seconds: The wall time.
        cpu: The CPU seconds of all processes.
        gb: The sampled peak memory of all processes together, with shared pages counted once.
        output: What they wrote to stdout and stderr.
    """

    seconds: float
    cpu: float
    gb: float
    output: str


def measure(
    *commands: Sequence[object],
    environment: Mapping[str, str] = {},
    folder: Path | None = None,
    longest_pause: float = 2.0,
) -> Cost:
    """Run the commands at once, until all have ended. The first to fail ends the others, and raises RuntimeError.

    Sampling memory stalls a process for milliseconds, so the pause between samples grows, up to `longest_pause`.
    """
    sizes = [0]
    done = threading.Event()
    began = time.perf_counter()
    before = os.times()

    def sample_memory() -> None:
        while not done.wait(min(0.02 + (time.perf_counter() - began) / 10, longest_pause)):
            with suppress(psutil.Error):  # A process may end while it is being looked at.
                sizes.append(_descendants_bytes())

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        running = [
            subprocess.Popen(list(map(str, command)), cwd=folder, env={**os.environ, **environment}, **streams)
            for command in commands
        ]
        threading.Thread(target=sample_memory, daemon=True).start()
        try:
            exit_codes = _wait_for_all_or_a_failure(running)
        finally:
            seconds = time.perf_counter() - began
            done.set()
            for process in running:
                process.terminate()
                process.wait()
        log.seek(0)
        output = log.read()
        after = os.times()
    for command, code in zip(commands, exit_codes, strict=True):
        if code:
            raise RuntimeError(f"{' '.join(map(str, command))} exited with {code}:\n{output[-2000:]}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(seconds, cpu, max(sizes) / 1e9, output)


def _descendants_bytes() -> int:
    """Return the summed PSS of all processes below this one, or their RSS on a system that has no PSS."""
    memories = [process.memory_full_info() for process in psutil.Process().children(recursive=True)]
    return sum(getattr(memory, "pss", memory.rss) for memory in memories)


def _wait_for_all_or_a_failure(processes: Sequence[subprocess.Popen]) -> list[int | None]:
    while True:
        exit_codes = [process.poll() for process in processes]
        if any(exit_codes) or None not in exit_codes:
            return exit_codes
        time.sleep(0.005)
