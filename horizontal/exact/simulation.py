"""Simulating the run of an exact model, with every site in this process."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import ThreadpoolController

from ...datasets.dataset import SPLITS
from ...datasets.partitioning.partitions import DATA_DEPENDENT_OPTIONS, rows_of_run
from ...datasets.scaling import TABLE_SCALING
from ...datasets.sites.tables import read_tables
from ...datasets.spec import DataSpec, PartitionSpec
from ...datasets.tables.features.encoder import Features
from ...shared.arrays import sha256
from ...shared.data_problems import require_no_problems
from ...shared.parallel.global_lock import GLOBAL_LOCK
from ...shared.parallel.threads import map_in_threads
from ..federation import Reply, Request
from ..spec import Spec
from .problem import RegressionProblem, needs_tables_error
from .result import RegressionRun
from .runner import RegressionExperiment, run_regression
from .site import RegressionSite

_PARTITION_OPTIONS = PartitionSpec.model_fields.keys() - DataSpec.model_fields.keys()
_MOST_THREADS = 4  # More would mostly wait for the interpreter's lock.


@dataclass(frozen=True)
class SimulatedSites:
    """A `Federation` whose sites are always there, and keep no state."""

    sites: list[RegressionSite]
    threads: int
    _libraries: ThreadpoolController = field(default_factory=ThreadpoolController)

    def present(self, round_: int) -> list[int]:
        return list(range(len(self.sites)))

    def exchange(self, requests: Sequence[Request]) -> Iterator[Reply]:
        # BLAS's own threads gain nothing on sums this narrow, and would take the cores from the other sites.
        with GLOBAL_LOCK.held(), self._libraries.limit(limits=1, user_api="blas"):
            replies = list(map_in_threads(lambda own: self.sites[own.client].answer(own), requests, self.threads))
        return iter(replies)

    def select(self, clients: Iterable[int]) -> None:
        """Do nothing, since there is no state to set aside."""


def simulate_regression(spec: Spec) -> RegressionRun:
    """Simulate the run that a spec describes, or return its stored result."""
    if not spec.label:
        raise needs_tables_error(str(spec.model))
    data, frame = read_tables(spec)
    data = data.with_fitted_task()
    warnings = require_no_problems(data.problems, ignore_checks=spec.ignore_checks)

    # Clients that the user did not ask for would be strata of a Cox model, and would change its coefficients.
    is_one_client = spec.pools_data or not (data.sites or spec.model_fields_set & _PARTITION_OPTIONS)
    client_rows = rows_of_run(data, spec, pools_data=is_one_client)
    resolved = {name: getattr(client_rows.spec, name) for name in DATA_DEPENDENT_OPTIONS}
    spec = spec.model_copy(update=resolved | ({"clients": 1, "partition": "iid"} if is_one_client else {}))

    width = Features.from_json(data.about["table"]["features"]).width
    record = data.record(TABLE_SCALING.to_json()) | {"shape": [width]}
    problem = RegressionProblem.of(spec.model_dump(), record)
    client_of_row = np.full(len(frame), -1, np.int32)
    for client, rows in enumerate(client_rows.rows):
        for split in SPLITS:
            client_of_row[rows[split]] = client
    identity = {"data fingerprint": data.fingerprint, "clients' rows": sha256({"clients": client_of_row})[:16]}
    labelled_rows = np.array([sum(len(rows[split]) for split in SPLITS) for rows in client_rows.rows])
    experiment = RegressionExperiment(spec, record, problem, client_rows.counts, labelled_rows, identity, warnings)

    def connect() -> SimulatedSites:
        numbered = enumerate(client_rows.rows)
        sites = [RegressionSite(problem, number, frame, data.labels, rows, spec.seed) for number, rows in numbered]
        return SimulatedSites(sites, spec.workers or min(os.cpu_count() or 1, _MOST_THREADS))

    return run_regression(experiment, f"{data.name}-{spec.model}", connect)
