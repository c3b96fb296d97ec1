"""Comparing split learning with each party alone and with pooled columns."""
