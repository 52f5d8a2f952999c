"""`fedbench export`: a run's model in a folder that works without fedbench."""
