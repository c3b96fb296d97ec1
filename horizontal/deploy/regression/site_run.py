"""An exact model's run as a real site has it."""

from pathlib import Path

import torch

from ....datasets.sites.site_data import SiteData
from ....shared.arrays import Weights
from ....shared.storage.run_folder import Json
from ...engines import messages
from ...engines.messages import Payload
from ...exact.problem import RegressionProblem
from ...exact.protocol import DEVELOPMENT, SCORING, TRAINING
from ...exact.result import RegressionRun
from ...exact.runner import PLAN
from ...exact.site import RegressionSite
from ...records.stored_run import MODEL
from ...regression.diagnoses import NoFitError
from ..site_comparison import ModelOnTestRows
from ..site_folder import SiteFolder
from ..spec import JoinSpec


class RegressionSiteRun:
    """Sends the sums that the server's `setup` calls for. It has the methods of `SiteRun`.

    The site keeps nothing between rounds, so its folder is claimed only for the result. A model that turns out to
    have no fit then leaves the folder free for the next attempt.
    """

    def __init__(self, spec: JoinSpec, site_data: SiteData, setup: Json) -> None:
        options = setup["details"]["spec"]
        data = setup["details"]["data"]
        self.token: str = setup["token"]
        self._spec = spec
        self._site_data = site_data
        self._details = setup["details"] | {"plan": PLAN}
        self._problem = RegressionProblem.of(options, data)
        assert site_data.frame is not None
        labels = site_data.agreed_labels(data)
        rows = site_data.data.rows
        self._site = RegressionSite(self._problem, setup["client"], site_data.frame, labels, rows, options["seed"])
        self._folder: SiteFolder | None = None

    def close(self) -> None:
        if self._folder:
            self._folder.close()

    def answer(self, task: Payload) -> Payload:
        """Add up this site's rows, or score them."""
        return messages.from_answer(self._site.answer(messages.to_request(task)))

    def save(self, task: Payload) -> Path:
        """Store the final model and the run's summary, and return the folder."""
        self._folder = self._folder or SiteFolder(self._spec, self._site_data, self.token, self._details)
        return self._folder.publish(task.header["summary"], task.arrays["weights"])

    def compare_alone(self) -> None:
        """Add to the saved summary how the shared model compares with the same one fitted to this site's rows alone.

        Both are fitted without the rows that they are scored on.
        """
        assert self._folder is not None
        stored = self._folder.files.read_arrays(MODEL)
        ridge = RegressionRun(self._folder.files.path).summary["regression"]["ridge"]
        shared = self._tested(*(stored | {"coefficients": stored[SCORING[split]]} for split in ("validation", "test")))
        try:
            alone = self._tested(*(self._site.fit_alone(stored, rows, ridge) for rows in (TRAINING, DEVELOPMENT)))
        except NoFitError:
            alone = None
        self._folder.add_comparison(self._problem.task, self._site.labels("test"), shared, alone)

    def _tested(self, for_validation: Weights, for_test: Weights) -> ModelOnTestRows:
        task = self._problem.task
        predictions = task.predict(torch.from_numpy(self._site.outputs(for_test, "test")))
        validation = self._site.metric_sums(for_validation, "validation")
        return ModelOnTestRows(predictions, task.curves(validation, self._site.metric_sums(for_test, "test")))
