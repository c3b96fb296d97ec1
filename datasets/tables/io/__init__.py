"""Table files as grids of text cells."""
