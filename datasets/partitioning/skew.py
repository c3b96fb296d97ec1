"""How unlike the clients' labels are. Every measure takes a table of counts, clients × classes."""

import numpy as np

from ...shared.arrays import Array

PSI_EPSILON = 1e-6
MEASURES = ("hd", "jsd", "emd", "psi")


def overall(counts: Array) -> dict[str, float]:
    weights = counts.sum(axis=1) / counts.sum()
    return {
        "hd": hellinger(counts),
        "jsd": jensen_shannon(counts),
        "emd": float(weights @ earth_movers(counts)),
        "psi": float(weights @ stability_index(counts)),
    }


def by_client(counts: Array) -> dict[str, Array]:
    """Each client against the pooled labels."""
    p = _shares(counts)
    q = _pooled(counts)
    return {
        "hd": np.linalg.norm(np.sqrt(p) - np.sqrt(q), axis=1) / np.sqrt(2),
        "jsd": np.sqrt((_bits((p + q) / 2) - (_bits(p) + _bits(q)) / 2).clip(min=0)),
        "emd": earth_movers(counts),
        "psi": stability_index(counts),
    }


def sizes_sentence(counts: Array) -> str:
    sizes, held = (
        " to ".join(dict.fromkeys([f"{each.min():,}", f"{each.max():,}"]))
        for each in (counts.sum(axis=1), (counts > 0).sum(axis=1))
    )
    return f"Clients hold {sizes} training rows each, and {held} of the {counts.shape[1]} classes."


def hellinger(counts: Array) -> float:
    """The root mean square distance of all pairs, which is the variance of √p, so no pair need be formed."""
    return float(np.sqrt(np.sqrt(_shares(counts)).var(axis=0, ddof=1).sum())) if len(counts) > 1 else 0.0


def jensen_shannon(counts: Array) -> float:
    """Rounding can take the divergence of identical clients below zero."""
    p = _shares(counts)
    divergence = max(_bits(p.mean(axis=0)) - _bits(p).mean(), 0)
    return float(np.sqrt(divergence / np.log2(len(p)))) if len(p) > 1 else 0.0


def earth_movers(counts: Array) -> Array:
    """Moving mass between any two classes costs 1."""
    return np.asarray(np.abs(_shares(counts) - _pooled(counts)).sum(axis=1) / 2)


def stability_index(counts: Array) -> Array:
    p = _shares(counts)
    q = _pooled(counts)
    return np.asarray(((p - q) * np.log((p + PSI_EPSILON) / (q + PSI_EPSILON))).sum(axis=1))


def _shares(counts: Array) -> Array:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _pooled(counts: Array) -> Array:
    return np.asarray(counts.sum(axis=0) / counts.sum())


def _bits(shares: Array) -> Array:
    return np.asarray((-shares * np.log(np.where(shares, shares, 1))).sum(axis=-1) / np.log(2))
