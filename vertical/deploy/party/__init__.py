"""A feature party's side of a deployment. `handler` has its reply to each of the server's requests."""
