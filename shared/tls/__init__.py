"""What both kinds of real federation need: names, addresses, and the certificates that authenticate them."""
