"""Flower with nothing to say to its makers, and nothing to the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from flwr.supercore import telemetry

_SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Flower reads its telemetry switch as it is imported, so the environment serves only the processes to come."""
    with (
        mock.patch.dict("os.environ", _SWITCHES),
        mock.patch.object(telemetry, "FLWR_TELEMETRY_ENABLED", "0"),
        mock.patch.object(logging.getLogger("flwr"), "disabled", True),
    ):
        yield
