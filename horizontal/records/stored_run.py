"""A finished horizontal run, as its folder has it."""

from pathlib import Path
from typing import TYPE_CHECKING

from ...shared.arrays import flatten, sha256
from ...shared.errors import InputError
from ...shared.result import Result
from ...shared.storage.formats import damaged
from ...shared.storage.run_folder import record_name
from ...shared.tasks.metrics import main_metric
from ...shared.tasks.registry import recorded_task

if TYPE_CHECKING:  # pandas takes a second to import, so it waits until a table is asked for.
    import pandas as pd

MODEL = "model.safetensors"
PERSONAL = "personal.safetensors"


class StoredRun(Result):
    """The records and the weights of a finished run. Reports read nothing else.

    Attributes:
        manifest: The content of run.json.
        data: Its description of the data.
        task: What the model predicts.
    """

    kind = "horizontal"

    def __init__(self, folder: str | Path) -> None:
        super().__init__(folder)
        self.manifest = self._files.manifest()
        self.data = self.manifest["data"]
        self.task = recorded_task(self.data)
        # The weights are read now, since extending the run replaces them.
        self._weights = self._files.read_arrays(MODEL)
        at_server = "agreement" in self.manifest
        has_personal = bool(self.summary["personal"]) and len(self.summary["clients"]) > 1 and not at_server
        self._personal = self._files.read_arrays(PERSONAL) if has_personal else {}
        if sha256(self._weights | flatten(self._personal)) != self.summary["weights_sha256"]:
            which = f"it, or {PERSONAL}," if has_personal else "it"
            raise damaged(self.folder / MODEL, f"{which} is not the one that trained")

    @property
    def history(self) -> "pd.DataFrame":
        """A table with a row for each round, from round 0, which scores the untrained model."""
        import pandas as pd

        return pd.DataFrame(self.summary["history"])

    @property
    def client_history(self) -> "pd.DataFrame":
        """A table with a row for each round and client."""
        import pandas as pd

        records = (self._files.read_json(record_name(row["round"])) for row in self.summary["history"])
        return pd.concat((pd.DataFrame(record["clients"]) for record in records), ignore_index=True)

    @property
    def coefficients(self) -> "pd.DataFrame":
        """A table with a row for each coefficient of an exact model, and the columns of its entry in the summary."""
        import pandas as pd

        if "coefficients" not in self.summary:
            raise InputError("Only --model logistic, linear, poisson and cox have coefficients. Fit one of them.")
        return pd.DataFrame.from_dict(self.summary["coefficients"], orient="index").rename_axis("term")

    @property
    def main_metric(self) -> str:
        """The metric that figures show by default."""
        return main_metric(self.summary["validation"])

    @property
    def sites(self) -> list[str]:
        """Each client's name, where the data gave them."""
        return [client["site"] for client in self.summary["clients"] if "site" in client]
