"""The final model: training it, storing it and predicting with it."""
