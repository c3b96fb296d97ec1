"""Exact models in a real federation: the server's half and a site's."""
