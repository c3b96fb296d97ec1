"""Algorithms in which the server treats the mean update as a gradient for an optimizer of its own."""
