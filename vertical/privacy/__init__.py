"""Protecting the labels, and measuring what still leaks."""
