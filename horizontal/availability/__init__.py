"""Absent clients: who takes part in a round, corrected scores, remedies and Shapley values."""
