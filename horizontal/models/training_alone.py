"""How a site trains on its own rows, when that model is to be compared with a federation's."""

from collections.abc import Mapping
from typing import Any

from ..spec import DEFAULT_ROUNDS
from .architectures import TABULAR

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
    if model == TABULAR:  # Its steps follow from the rows, and its learning rate has run down by the default rounds.
        return kept | {"rounds": max(rounds, DEFAULT_ROUNDS), "patience": None}
    return kept | {"rounds": _TIMES_THE_ROUNDS * rounds, "patience": _PATIENCE}
