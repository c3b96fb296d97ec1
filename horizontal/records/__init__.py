"""What a run writes into its folder, and reads back: checkpoints, round records and the summary."""
