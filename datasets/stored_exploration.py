"""The stored records of a look at a data set, which reports read."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..shared.result import Result

if TYPE_CHECKING:
    import pandas as pd

SAMPLES = "samples.safetensors"


class StoredExploration(Result):
    """The class counts and sample images in a folder. `Exploration` adds the plot and the report."""

    kind = "data"

    def __init__(self, folder: str | Path) -> None:
        super().__init__(folder)
        self.samples = self._files.read_arrays(SAMPLES)

    @property
    def table(self) -> "pd.DataFrame":
        """The number of rows of each class in each split."""
        import pandas as pd

        return pd.DataFrame(self.summary["counts"], index=pd.Index(self.summary["classes"], name="class"))
