"""A site's own folder for a run of a real federation."""

from contextlib import ExitStack
from pathlib import Path

from ...datasets.sites.site_data import SiteData
from ...shared.arrays import Array, Weights, sha256
from ...shared.storage.run_folder import MANIFEST, SUMMARY, Json, claim, record_name
from ...shared.tasks.task import Task
from ..records.stored_run import MODEL
from ..result import Run
from .site_comparison import ModelOnTestRows, compare
from .spec import JoinSpec


class SiteFolder:
    """Claims the folder for the server's run that `token` names, and locks it until closed.

    Attributes:
        files: The folder.
    """

    def __init__(self, spec: JoinSpec, site_data: SiteData, token: str, details: Json) -> None:
        self._name = spec.name
        self._site_data = site_data
        identity = {"site": spec.name, "server's run": token}
        self._lock = ExitStack()
        self.files = self._lock.enter_context(
            claim(
                spec.out,
                kind=Run.kind,
                label=spec.name,
                identity=identity,
                details=details | {"data": site_data.with_own_population(spec.name, details["data"])},
                migrate=lambda manifest: {key: manifest["identity"].get(key) for key in identity},
            )
        )

    def close(self) -> None:
        self._lock.close()

    def publish(self, summary: Json, weights: Weights) -> Path:
        """Store the final model and the server's summary of the run, and return the folder's path."""
        manifest = self.files.manifest()
        manifest["spec"]["rounds"] = summary["spec"]["rounds"]
        self.files.write_json(MANIFEST, manifest)
        for row in summary["history"]:
            self.files.write_json(record_name(int(row["round"])), {"round": row, "clients": []})
        own = {
            "spec": manifest["spec"],
            "plan": manifest["plan"],
            "weights_sha256": sha256(weights),
            "site": self._name,
        }
        self.files.publish(summary | own, {MODEL: weights})
        return self.files.path

    def add_comparison(self, task: Task, labels: Array, shared: ModelOnTestRows, alone: ModelOnTestRows | None) -> None:
        """Add to the stored summary how the two models compare on the site's test rows, which have these labels."""
        patients = self._site_data.patients
        tested_patients = None if patients is None else patients[self._site_data.data.rows["test"]]
        comparison = compare(task, labels, shared, alone, tested_patients)
        self.files.write_json(SUMMARY, self.files.read_json(SUMMARY) | {"comparison": comparison})
