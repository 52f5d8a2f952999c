"""The parsing of a spec into checked choices of dataset, architecture, algorithm and recipe."""
