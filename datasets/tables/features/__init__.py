"""Encoding typed columns as a model's inputs."""
