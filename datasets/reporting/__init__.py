"""The figures, report sections and findings about a data set and about a partition."""
