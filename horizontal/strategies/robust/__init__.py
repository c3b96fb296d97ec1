"""Aggregation rules that withstand some faulty or malicious clients."""
