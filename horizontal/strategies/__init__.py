"""Federated algorithms. Each file in a sub-folder holds one, as a subclass of `base.Strategy`."""
