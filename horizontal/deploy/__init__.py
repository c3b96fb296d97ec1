"""A real federation: `serve` on Flower's SuperLink, and `join` on a SuperNode at each site."""
