"""Speed-ups of the training loop. Each gives the result of plain PyTorch, to rounding."""
