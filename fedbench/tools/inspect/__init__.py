"""`fedbench inspect`: what an architecture costs, and how skewed a partition is."""
