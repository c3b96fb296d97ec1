"""Checks that a site's table, or a table to predict on, means by its columns what the training data does."""
