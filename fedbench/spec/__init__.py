"""From a spec file to checked choices of dataset, architecture, algorithm and recipe."""
