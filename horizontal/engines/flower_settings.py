"""Switching off Flower's telemetry, update check, run-time installs and log, for as long as flkit runs Flower."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.supercore import telemetry

_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Switch them off in this process and in those that it starts, and restore everything afterwards."""
    logger = logging.getLogger("flwr")
    was_disabled = logger.disabled
    previous_switch = telemetry.FLWR_TELEMETRY_ENABLED
    previous_environment = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    logger.disabled = True
    # Flower read this switch from the environment when it was imported.
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
    os.environ.update(_ENVIRONMENT)
    try:
        yield
    finally:
        logger.disabled = was_disabled
        telemetry.FLWR_TELEMETRY_ENABLED = previous_switch
        for name in _ENVIRONMENT:
            os.environ.pop(name, None)
        os.environ.update(previous_environment)
