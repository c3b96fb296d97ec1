"""A real federation: `serve` runs the round loop, and `join` runs one client at each site."""
