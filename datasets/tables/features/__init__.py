"""Typed columns as a model's inputs."""
