"""`--engine flower`: the ServerApp and the ClientApp on Flower's simulation engine."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

from flwr.serverapp import Grid
from flwr.simulation import run_simulation

from ...shared.arrays import Rows
from ...shared.parallel.cluster import own_cluster, settle_worker
from ...shared.parallel.workers import available_cores
from ..experiment import Experiment
from ..federation import Failure, Federation, Reply, Request
from ..participants import ClientRunner, Participant
from .client_app import answer, client_app
from .flower_settings import without_telemetry
from .grid import GridFederation, Post, server_app
from .messages import Payload


def run_on_flower(experiment: Experiment, runner: ClientRunner, work: Callable[[Federation], None]) -> None:
    clients = experiment.clients
    gpus = int(runner.setup.plan.device == "cuda")
    stopped = threading.Event()
    cores = 1 if gpus else min(experiment.spec.workers or available_cores(), len(clients))

    def serve(grid: Grid) -> None:
        while len(nodes := sorted(grid.get_node_ids())) < len(clients) and not stopped.wait(0.05):
            pass
        work(
            GridFederation(
                clients,
                experiment.attendance,
                Post(grid, dict(enumerate(nodes)), stopped=stopped),
                len(experiment.data.classes),
            )
        )

    # In a thread, so that an interrupt comes here and can stop the ServerApp, which Flower would leave running.
    with without_telemetry(), own_cluster(cores, gpus) as ray, ThreadPoolExecutor(1) as thread:
        held = ray.put((runner, [client.rows for client in clients]))
        apps = server_app(serve), client_app(partial(_respond, held))
        resources: Any = {"client_resources": {"num_cpus": 1, "num_gpus": gpus}}
        try:
            thread.submit(run_simulation, *apps, len(clients), backend_config=resources).result()
        finally:
            stopped.set()


def _respond(held: Any, parcel: Payload) -> Payload:
    respond, rows = _workshop(held)
    client = Participant(rows[parcel.head["client"]], parcel.arrays.get("state", {}))
    reply = answer(respond, client, parcel)
    return Payload(reply.head, reply.arrays | ({"state": client.state} if parcel.head["ask"] == "train" else {}))


@lru_cache(1)
def _workshop(held: Any) -> tuple[Callable[[Request, Participant], Reply | Failure], list[dict[str, Rows]]]:
    """Made once in each of Ray's workers, since Flower sends the ClientApp anew with every message."""
    import ray

    settle_worker()
    runner, rows = ray.get(held)
    return runner.in_this_process(), rows
