"""The expansion of a spec into runs, each with its data, its model and its id."""
