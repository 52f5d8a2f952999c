"""From a spec to its runs, each with its data, its model and its id."""
