"""Parsing text cells as numbers, dates, booleans and categories."""
