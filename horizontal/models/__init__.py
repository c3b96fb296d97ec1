"""The built-in architectures, and the loading of a user's model."""
