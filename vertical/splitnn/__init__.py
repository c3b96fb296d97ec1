"""SplitNN: the parties' encoders, the head, and the loop that trains them."""
