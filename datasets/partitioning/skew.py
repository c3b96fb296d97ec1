"""Measures of how much the clients' labels differ. Every function takes a table of counts, clients × classes."""

import numpy as np

from ...shared.arrays import Array

PSI_EPSILON = 1e-6
MEASURES = ("hd", "jsd", "emd", "psi")


def overall(counts: Array) -> dict[str, float]:
    """Return each of `MEASURES` for the whole partition."""
    weights = counts.sum(axis=1) / counts.sum()
    return {
        "hd": hellinger(counts),
        "jsd": jensen_shannon(counts),
        "emd": float(weights @ earth_movers(counts)),
        "psi": float(weights @ stability_index(counts)),
    }


def by_client(counts: Array) -> dict[str, Array]:
    """Return each of `MEASURES` for each client, against the pooled labels."""
    p = _client_shares(counts)
    q = _pooled_shares(counts)
    return {
        "hd": np.linalg.norm(np.sqrt(p) - np.sqrt(q), axis=1) / np.sqrt(2),
        "jsd": np.sqrt((_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2).clip(min=0)),
        "emd": earth_movers(counts),
        "psi": stability_index(counts),
    }


def sizes_sentence(counts: Array) -> str:
    """Say how many rows and classes the clients hold."""
    sizes = _range_in_words(counts.sum(axis=1))
    classes = _range_in_words((counts > 0).sum(axis=1))
    return f"Clients hold {sizes} training rows each, and {classes} of the {counts.shape[1]} classes."


def hellinger(counts: Array) -> float:
    """Return the root mean square Hellinger distance of all pairs of clients."""
    if len(counts) < 2:
        return 0.0
    # Its square equals the summed variance of √p, so the pairs need not be formed.
    return float(np.sqrt(np.sqrt(_client_shares(counts)).var(axis=0, ddof=1).sum()))


def jensen_shannon(counts: Array) -> float:
    """Return the Jensen–Shannon distance of all clients, scaled so that it ends at 1."""
    if len(counts) < 2:
        return 0.0
    p = _client_shares(counts)
    # Rounding can take the divergence of identical clients below zero.
    divergence = max(_entropy(p.mean(axis=0)) - _entropy(p).mean(), 0)
    return float(np.sqrt(divergence / np.log2(len(p))))


def earth_movers(counts: Array) -> Array:
    """Return each client's earth mover's distance from the pooled labels, where any two classes are 1 apart."""
    return np.asarray(np.abs(_client_shares(counts) - _pooled_shares(counts)).sum(axis=1) / 2)


def stability_index(counts: Array) -> Array:
    """Return each client's population stability index (PSI) against the pooled labels."""
    p = _client_shares(counts)
    q = _pooled_shares(counts)
    return np.asarray(((p - q) * np.log((p + PSI_EPSILON) / (q + PSI_EPSILON))).sum(axis=1))


def _client_shares(counts: Array) -> Array:
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _pooled_shares(counts: Array) -> Array:
    return np.asarray(counts.sum(axis=0) / counts.sum())


def _entropy(shares: Array) -> Array:
    """Return the entropy in bits, along the last axis."""
    return np.asarray((-shares * np.log(np.where(shares, shares, 1))).sum(axis=-1) / np.log(2))


def _range_in_words(values: Array) -> str:
    return f"{values.min():,} to {values.max():,}" if values.min() < values.max() else f"{values.min():,}"
