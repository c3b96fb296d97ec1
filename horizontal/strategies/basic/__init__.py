"""Federated averaging, and the two baselines that every federation is compared with."""
