"""Drawing a table of counts that leaves no client too small, and finding the alpha for a given skew."""

import math

from numpy.random import Generator

from ...shared import seeds
from ...shared.arrays import Array
from ...shared.errors import InputError
from ..dataset import FEWEST_ROWS
from ..spec import PartitionSpec
from . import schemes
from .skew import hellinger

_SCHEMES_WITH_ALPHA = {"dirichlet": schemes.dirichlet, "capped": schemes.capped, "quantity": schemes.quantity}
_MOST_DRAWS = 200
_MOST_DRAWN_SHARES = 4_000_000  # Draws times clients times classes, which bounds the time.
# The search for a Hellinger distance stops within the first of these, and fails beyond the second.
_CLOSE_ENOUGH = 0.002
_TOLERANCE = 0.01


def draw_counts(totals: Array, spec: PartitionSpec, rng: Generator) -> Array:
    """Divide each class's total among the clients, drawing again until every client has enough rows."""
    if spec.partition == "iid":
        return schemes.iid(totals, spec.clients)
    if spec.shards:
        if spec.clients * spec.shards > totals.sum():
            raise InputError(
                f"{totals.sum()} rows make no {spec.clients} × {spec.shards} shards. Lower --shards or --clients."
            )
        return schemes.shards(totals, spec.clients, spec.shards, rng)
    draws = min(_MOST_DRAWS, math.ceil(_MOST_DRAWN_SHARES / (spec.clients * len(totals))))
    for _ in range(draws):
        if spec.quantity_alpha:
            counts = schemes.silos(totals, spec.clients, spec.alpha, spec.quantity_alpha, rng)
        else:
            counts = _SCHEMES_WITH_ALPHA[spec.partition](totals, spec.clients, spec.alpha, rng)
        if counts.sum(axis=1).min() >= FEWEST_ROWS:
            return counts
    flags = "--alpha and --quantity-alpha," if spec.quantity_alpha else "--alpha"
    raise InputError(
        f"At alpha {spec.alpha:g}, each of {draws} draws left one of the {spec.clients} clients with under "
        f"{FEWEST_ROWS} rows. Raise {flags} or lower --clients; --partition shards gives many clients few classes."
    )


def alpha_for(target: float, totals: Array, spec: PartitionSpec) -> float:
    """Find an alpha whose draw under this seed has the `target` Hellinger distance.

    Passing that alpha as `--alpha` then gives the same partition.
    """
    distances: dict[float, float] = {}

    def try_alpha(log_alpha: float) -> float:
        alpha = float(f"{10**log_alpha:.4g}")  # It is rounded so that a user can type it.
        try:
            counts = draw_counts(totals, spec.model_copy(update={"alpha": alpha}), seeds.rng(spec.seed, "partition"))
        except InputError:
            return math.inf
        distances[alpha] = hellinger(counts)
        return distances[alpha]

    def error(alpha: float) -> float:
        return abs(distances[alpha] - target)

    low = -3.0
    high = 7.0
    for _ in range(12):
        middle = (low + high) / 2
        if try_alpha(middle) > target:
            low = middle
        else:
            high = middle
    if not distances:
        raise InputError(f"No alpha gives each of {spec.clients} clients {FEWEST_ROWS} rows. Lower --clients.")
    # A draw's distance jumps about as alpha moves, so bisection only finds the neighbourhood. This searches both sides.
    for step in range(1, 41):
        if min(map(error, distances)) <= _CLOSE_ENOUGH:
            break
        try_alpha(high + (-1) ** step * step / 80)
    alpha = min(distances, key=error)
    if error(alpha) > _TOLERANCE:
        raise InputError(
            f"No alpha gives {spec.clients} clients a Hellinger distance of {target:g}. The nearest is "
            f"{distances[alpha]:.3f}, at alpha {alpha:g}. Aim at that, or change --clients or --seed."
        )
    return alpha
