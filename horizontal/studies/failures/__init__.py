"""The analysis of participant failures, for the built-in studies `failures` and `risk` and for files like them."""
