"""Algorithms that change client training, so that clients with unlike data drift apart less."""
