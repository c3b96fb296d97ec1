"""How a site trains on its own rows, when that model is to be compared with a federation's."""

from collections.abc import Mapping
from typing import Any

from .architectures import TABULAR
from .tabular_training import ROUNDS_TO_CONVERGE

# The options of a federation that say how sites work together, or when to stop.
_FEDERATION_ONLY = {
    *("strategy", "param", "fraction", "validation", "select", "threshold", "min_delta"),
    *("client_patience", "client_min_delta", "client_threshold"),
    *("available", "dropout", "quorum", "remedy", "shapley", "shapley_rows", "coalitions"),
}
# One site takes fewer steps in a round than all do together, and a model that is stopped early would flatter them.
_TIMES_THE_ROUNDS = 3
_PATIENCE = 10


def options_alone(given: Mapping[str, Any], model: object, rounds: int) -> dict[str, Any]:
    """Return the options, but for the strategy, under which one site trains alone.

    Args:
        given: The options that the user gave the federation. The model for tables fills in the others from the site's
            own rows.
        model: The federation's model.
        rounds: The federation's rounds.
    """
    kept = {name: value for name, value in given.items() if name not in _FEDERATION_ONLY}
    if model == TABULAR:  # Its steps follow from the rows already, and its few validation rows would stop it by chance.
        return kept | {"rounds": max(rounds, ROUNDS_TO_CONVERGE), "patience": None}
    return kept | {"rounds": _TIMES_THE_ROUNDS * rounds, "patience": _PATIENCE}
