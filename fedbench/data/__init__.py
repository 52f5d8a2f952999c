"""Labelled images: reading them, dividing them among clients, and augmenting them."""
