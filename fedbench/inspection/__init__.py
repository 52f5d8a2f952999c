"""`fedbench inspect`: what an architecture costs, and how a partition is skewed."""
