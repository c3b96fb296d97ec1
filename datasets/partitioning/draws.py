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

_DRAWN = {"dirichlet": schemes.dirichlet, "capped": schemes.capped, "quantity": schemes.quantity}
_MOST_DRAWS = 200
_MOST_DRAWN_SHARES = 4_000_000
_HD_AIM = 0.002
_HD_TOLERANCE = 0.01


def draw_counts(totals: Array, spec: PartitionSpec, rng: Generator) -> Array:
    if spec.partition == "iid":
        return schemes.iid(totals, spec.clients)
    if each := spec.shards:
        if spec.clients * each > totals.sum():
            raise InputError(
                f"{totals.sum()} rows make no {spec.clients} × {each} shards. Lower --shards or --clients."
            )
        return schemes.shards(totals, spec.clients, each, rng)
    draws = min(_MOST_DRAWS, math.ceil(_MOST_DRAWN_SHARES / (spec.clients * len(totals))))
    flags = "--alpha and --quantity-alpha," if spec.quantity_alpha else "--alpha"
    for _ in range(draws):
        if spec.quantity_alpha:
            counts = schemes.silos(totals, spec.clients, spec.alpha, spec.quantity_alpha, rng)
        else:
            counts = _DRAWN[spec.partition](totals, spec.clients, spec.alpha, rng)
        if counts.sum(axis=1).min() >= FEWEST_ROWS:
            return counts
    raise InputError(
        f"At alpha {spec.alpha:g}, each of {draws} draws left one of the {spec.clients} clients with under "
        f"{FEWEST_ROWS} rows. Raise {flags} or lower --clients; --partition shards gives many clients few classes."
    )


def alpha_for(target: float, totals: Array, spec: PartitionSpec) -> float:
    """An alpha whose own draw under this seed has the distance, so that `--alpha` gives the same partition."""
    found: dict[float, float] = {}

    def distance(log_alpha: float) -> float:
        alpha = float(f"{10**log_alpha:.4g}")
        try:
            counts = draw_counts(totals, spec.model_copy(update={"alpha": alpha}), seeds.rng(spec.seed, "partition"))
        except InputError:
            return math.inf
        return found.setdefault(alpha, hellinger(counts))

    low = -3.0
    high = 7.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if distance(middle) > target else (low, middle)
    # A draw's distance jumps about as alpha moves, so bisection only finds the neighbourhood.
    for step in range(1, 41):
        if not found or min(abs(hd - target) for hd in found.values()) <= _HD_AIM:
            break
        distance(high + (-1) ** step * step / 80)
    if not found:
        raise InputError(f"No alpha gives each of {spec.clients} clients {FEWEST_ROWS} rows. Lower --clients.")
    alpha = min(found, key=lambda alpha: abs(found[alpha] - target))
    if abs(found[alpha] - target) > _HD_TOLERANCE:
        raise InputError(
            f"No alpha gives {spec.clients} clients a Hellinger distance of {target:g}. The nearest is "
            f"{found[alpha]:.3f}, at alpha {alpha:g}. Aim at that, or change --clients or --seed."
        )
    return alpha
