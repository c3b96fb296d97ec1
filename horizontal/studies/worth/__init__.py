"""The worth study on tables: repeated cross-validation of each site alone, the federation and the pooled rows."""
