"""Results and leaderboards. This package reads only the store, and does not import torch."""
