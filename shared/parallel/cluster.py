"""Ray, started or joined so that it talks to nobody else."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from ..errors import InputError, describe
from ..tls.names import Address
from .process import keep_freed_memory

_PATIENCE = 10
_SWITCHES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


def require_ray(flag: str) -> None:
    if not find_spec("ray") or not find_spec("psutil"):
        raise InputError(f"{flag} needs Ray. In flkit's folder, run pip install '.[ray]'.")


def require_cluster(address: str) -> None:
    """Ray itself would try for minutes."""
    require_ray("--ray")
    if address == "auto":
        return
    import grpc

    try:
        socket.create_connection(Address.parse(address), timeout=_PATIENCE).close()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(_PATIENCE)
    except (OSError, grpc.FutureTimeoutError):
        raise InputError(f"No Ray cluster answers at {address}. Pass the address that ray start printed.") from None


def settle_worker() -> None:
    """In one of Ray's processes, whose arrays are shared and so read-only."""
    keep_freed_memory()
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")


@contextmanager
def confined() -> Iterator[None]:
    """For starting Ray on loopback alone. It probes cloud metadata addresses unless home has a cluster's settings."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        local = {"HOME": home, "USERPROFILE": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict("os.environ", _SWITCHES | local):
            yield


@contextmanager
def own_cluster(cores: int, gpus: int) -> Iterator[Any]:
    size = {"num_cpus": cores, "num_gpus": gpus, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    # -P keeps this folder's modules from shadowing Python's own.
    reaper = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), str(os.getpid())]
    with (
        subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True),
        _connected("local", confined(), size) as ray,
    ):
        yield ray


@contextmanager
def joined_cluster(address: str) -> Iterator[Any]:
    with _connected(address, mock.patch.dict("os.environ", _SWITCHES), {}) as ray:
        yield ray


@contextmanager
def _connected(address: str, environment: AbstractContextManager[Any], options: dict[str, Any]) -> Iterator[Any]:
    with environment:
        import ray

        if ray.is_initialized():
            raise InputError("This process is already connected to Ray. Call ray.shutdown() first.")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, RuntimeError, ValueError) as error:
            ray.shutdown()
            raise InputError(f"Cannot use Ray at {address}. {describe(error)}") from None
        try:
            yield ray
        finally:
            ray.shutdown()
