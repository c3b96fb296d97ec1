"""Runs `serve` or `join` in a test's child process, and writes its error, or nothing, to ROLE.error.

The test passes `job` through `runpy.run_path`, since a spawned process could not import a function of a test module.
"""

from contextlib import redirect_stderr
from pathlib import Path

import torch

from flkit import horizontal
from flkit.horizontal.deploy.transport import protocol


def run_member(role, command, arguments, options, limits):
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    for name, seconds in limits.items():
        setattr(protocol, name, seconds)
    with Path(f"{role}.log").open("a", buffering=1) as log, redirect_stderr(log):
        try:
            getattr(horizontal, command)(*arguments, **options)
            Path(f"{role}.error").write_text("")
        except horizontal.FlkitError as error:
            Path(f"{role}.error").write_text(f"{error.exit_code}: {error}")


run_member(*globals()["job"])
