"""Which of a run's recorded options its report shows."""

from ...datasets.spec import without_unused_alpha
from ...shared.storage.run_folder import Json
from ..strategies.registry import strategy_class

# A server records these only so that its run reads like a simulation. The sites decide what they stand for.
_NOT_AT_A_SERVER = {"dataset", "split", "clients", "partition", "validation", "device"}
_NOT_FOR_BASELINES = {"fraction", "validation", "dropout", "quorum"}


def options_in_effect(spec: Json) -> Json:
    """Return a recorded spec without the options that had no effect on the run."""
    unused = {"momentum" if spec.get("optimizer") == "adam" else "adam_eps"}
    if not spec.get("shapley"):
        unused |= {"shapley_rows", "coalitions"}
    if "sites" in spec:
        unused |= _NOT_AT_A_SERVER
    if strategy_class(spec["strategy"]).is_baseline:
        unused |= _NOT_FOR_BASELINES
    return {name: value for name, value in without_unused_alpha(spec).items() if name not in unused}
