"""A user's tables, from a file to a model's inputs: `io` reads cells, `parsing` types them, `features` encodes them."""
