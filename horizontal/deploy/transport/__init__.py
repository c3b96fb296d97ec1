"""How tasks reach the sites and replies come back, as bytes over HTTPS. `protocol` describes the exchange."""
