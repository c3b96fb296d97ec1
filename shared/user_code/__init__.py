"""A user's own models and strategies: loading them by name, and telling whether two are the same code."""

from .digest import source_digest, why_no_digest
from .loading import load_named, with_absolute_path

__all__ = ["load_named", "source_digest", "why_no_digest", "with_absolute_path"]
