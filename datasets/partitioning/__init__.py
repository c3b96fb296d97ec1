"""Partitioning a data set's rows among simulated clients, and measuring how much their labels differ."""
