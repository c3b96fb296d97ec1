"""A user's tables, from a file to a model's inputs."""
