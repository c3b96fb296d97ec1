"""Reports on a data set and on a partition."""
