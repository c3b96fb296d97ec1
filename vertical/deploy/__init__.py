"""Split learning between real processes: the label holder serves, and each other party joins."""
