"""A user's own models and strategies: loading them by name, and telling whether two are the same code."""

from .digest import source_digest, why_no_digest
from .loading import anchored, load_named

__all__ = ["anchored", "load_named", "source_digest", "why_no_digest"]
