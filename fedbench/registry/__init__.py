"""Architectures, algorithms and datasets by name, and the files that define them."""
