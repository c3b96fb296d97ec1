"""Dividing a data set's rows among simulated clients, and measuring the skew."""
