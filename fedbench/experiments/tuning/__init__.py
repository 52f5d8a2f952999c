"""Hyperparameter tuning, with one Optuna study for each cell, on validation images only."""
