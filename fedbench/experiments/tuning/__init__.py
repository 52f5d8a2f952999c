"""`fedbench tune`: one Optuna study for each cell, on validation images alone."""
