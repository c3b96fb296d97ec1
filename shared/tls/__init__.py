"""What both kinds of real federation need: names, addresses, and the certificates that vouch for them."""
