"""Ways to divide the training images among clients: disjoint, and with no client left empty."""
