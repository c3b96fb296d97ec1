"""What makes two horizontal runs the same run."""

from ..datasets.dataset import Dataset
from ..shared.arrays import Array, sha256
from ..shared.storage.run_folder import Json
from .spec import Spec


def run_identity(spec: Spec, data: Dataset, counts: Array, model_name: str, strategy_digest: str | None) -> Json:
    """Return what decides a run's result. Data and a user's code count by content, and rounds can be added."""
    options = spec.model_dump(exclude={"rounds", "dataset", *spec.unused()})
    options |= {"model": model_name, "data fingerprint": data.fingerprint}
    if options.get("counts"):
        options["counts"] = sha256({"counts": counts})[:16]
    if strategy_digest:
        options["strategy"] = f"{spec.strategy_name} ({strategy_digest})"
    return options
