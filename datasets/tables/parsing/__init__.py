"""Text cells as numbers, dates, truth values and categories."""
