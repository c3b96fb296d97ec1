"""Statistics: paired comparisons and Shapley values."""
