"""Exact regression models: the pooled maximum-likelihood fit, by Newton's method on statistics that sites add up.

Nothing here imports torch, which would take longer than most fits.
"""
