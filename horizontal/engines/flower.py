"""`--engine flower`: the round loop as a ServerApp and the clients as a ClientApp, on Flower's simulation engine."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

from ...shared.arrays import Rows
from ...shared.parallel.cluster import own_cluster, set_up_ray_worker
from ...shared.parallel.workers import available_cores
from ..experiment import Experiment
from ..federation import Failure, Federation, Reply, Request, Train
from ..participants import ClientRunner, Participant
from . import messages
from .flower_settings import without_telemetry
from .grid import GridSender, client_app
from .messages import Payload
from .remote import RemoteFederation

# Enough to keep each worker busy between two of Flower's looks for new messages.
_PENDING_PER_WORKER = 8
# A process has one Ray and one environment, so runs in several threads take turns.
_ONE_RUN_AT_A_TIME = threading.Lock()


def run_on_flower(experiment: Experiment, runner: ClientRunner, work: Callable[[Federation], None]) -> None:
    """Start Ray and Flower's simulation, and do the run's `work` on a federation of its nodes."""
    clients = experiment.clients
    gpus = 1 if runner.setup.plan.device == "cuda" else 0
    workers = 1 if gpus else min(experiment.spec.workers or available_cores(), len(clients))
    interrupted = threading.Event()
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, _: Context) -> None:
        while len(list(grid.get_node_ids())) < len(clients):
            if interrupted.wait(0.05):
                return
        sender = GridSender(grid, sorted(grid.get_node_ids()), _PENDING_PER_WORKER * workers, interrupted)
        work(RemoteFederation(clients, experiment.attendance, sender, experiment.task.n_counted_classes))

    # Flower runs in a thread, so that Ctrl-C comes here and can stop the ServerApp, which Flower would leave running.
    with _ONE_RUN_AT_A_TIME, without_telemetry(), own_cluster(workers, gpus) as ray, ThreadPoolExecutor(1) as thread:
        reference = ray.put((runner, [client.rows for client in clients]))
        app = client_app(partial(_respond, reference))
        resources: Any = {"client_resources": {"num_cpus": 1, "num_gpus": gpus}}
        try:
            thread.submit(run_simulation, server_app, app, len(clients), backend_config=resources).result()
        finally:
            interrupted.set()


def _respond(reference: Any, payload: Payload) -> Payload:
    """Answer one request in a Ray worker. `reference` is Ray's for the client runner and all clients' rows."""
    answer, rows = _worker_setup(reference)
    request = messages.to_request(payload)
    participant = Participant(rows[request.client], payload.arrays.get("state", {}))
    reply = messages.from_answer(answer(request, participant))
    if isinstance(request, Train):
        reply.arrays["state"] = participant.state
    return reply


@lru_cache(1)
def _worker_setup(reference: Any) -> tuple[Callable[[Request, Participant], Reply | Failure], list[dict[str, Rows]]]:
    """Build the trainer once in each of Ray's workers, since Flower sends the ClientApp anew with every message."""
    import ray

    set_up_ray_worker()
    runner, rows = ray.get(reference)
    return runner.in_this_process(), rows
