"""From the parties' tables to matched rows, inputs and folds."""
