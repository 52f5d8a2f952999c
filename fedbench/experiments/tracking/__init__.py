"""Live curves: each round of a sweep goes to the trackers that the user asked for."""
