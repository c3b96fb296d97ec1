"""The label holder's side of a deployment. `coordinator` shows the order of its requests to the parties."""
