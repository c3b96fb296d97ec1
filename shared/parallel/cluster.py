"""Starting or joining a Ray cluster, with Ray's usage statistics and cloud probes switched off."""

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

_CONNECT_SECONDS = 10
_RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


def require_ray(flag: str) -> None:
    """Raise an error that names `flag` if Ray is not installed."""
    if not find_spec("ray") or not find_spec("psutil"):
        raise InputError(f"{flag} needs Ray. In flkit's folder, run pip install '.[ray]'.")


def require_cluster(address: str) -> None:
    """Raise an error if no cluster answers at `address`. Ray itself would keep trying for minutes."""
    require_ray("--ray")
    if address == "auto":
        return
    import grpc

    try:
        socket.create_connection(Address.parse(address), timeout=_CONNECT_SECONDS).close()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
    except (OSError, grpc.FutureTimeoutError):
        raise InputError(f"No Ray cluster answers at {address}. Pass the address that ray start printed.") from None


def set_up_ray_worker() -> None:
    """Set up one of Ray's worker processes for training."""
    keep_freed_memory()
    # Ray shares arrays between processes, which makes them read-only.
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")


@contextmanager
def confined() -> Iterator[None]:
    """Set the environment in which Ray starts on the loopback interface alone.

    Ray probes cloud metadata addresses unless the home folder has a cluster's settings, so it gets a temporary home.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        local = {"HOME": home, "USERPROFILE": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict("os.environ", _RAY_ENVIRONMENT | local):
            yield


@contextmanager
def own_cluster(cores: int, gpus: int) -> Iterator[Any]:
    """Start a cluster on this machine for the length of the block, and yield the `ray` module."""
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
    """Connect to a running cluster for the length of the block, and yield the `ray` module."""
    with _connected(address, mock.patch.dict("os.environ", _RAY_ENVIRONMENT), {}) as ray:
        yield ray


@contextmanager
def _connected(address: str, environment: AbstractContextManager[Any], options: dict[str, Any]) -> Iterator[Any]:
    """Call `ray.init` under `environment`, and `ray.shutdown` at the end of the block."""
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
