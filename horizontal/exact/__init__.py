"""Runs of `--model logistic|linear|poisson|cox`: the sites send sums, and the server finds the pooled fit.

A run imports no torch, which would take longer than most fits. Only prediction does.
"""
