"""What the worth study needs of a kind of model, whether that is a network or a regression."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ....datasets.splits import SplitRows
from ....shared.arrays import Array, Rows
from ....shared.storage.run_folder import Json
from ....shared.study.outcomes import RunOutcomes
from ...spec import Spec
from ...strategies.basic.local import Local

LOCAL = Local.name  # The model that a site trains alone is named after that baseline.
# The models that are compared in each fold, by their keys in the summary.
MODELS = (LOCAL, "federated", "fine_tuned", "pooled")
FINE_TUNING_ROUNDS = 5


class ModelLearner(ABC):
    """Trains the models that the study compares. Their outputs are rows × the task's `n_outputs`.

    Attributes:
        spec: The federation's options, with those that the data decides filled in.
        clients: Each site's rows, as a run would split them.
        identity: All that the outputs depend on, besides the folds.
        unverifiable: Why the user's code cannot be shown to be the same as in a stored study, if so.
        uses_gpu: Whether training takes a GPU, which worker processes could not share.
    """

    spec: Spec
    clients: list[SplitRows]
    identity: Json
    unverifiable: str | None = None
    uses_gpu: bool = False

    @abstractmethod
    def test_outputs(self, sites: Sequence[SplitRows], seed: int) -> dict[str, Array]:
        """Train each of `MODELS`, and return its outputs for the sites' test rows, site after site."""

    @abstractmethod
    def outputs_elsewhere(self, sites: Sequence[SplitRows], rows: Rows, seed: int) -> Array | None:
        """Federate these sites, and return the outputs for the rows of another, or None if there is no shared model."""

    def store_runs(self, runs: RunOutcomes) -> list[str]:
        """Train some of `MODELS` once more as ordinary runs, for the user to open, and return which."""
        return []
