"""The training loop, its optimizers, and the plan by which a model is executed."""
