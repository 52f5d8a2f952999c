"""Results and leaderboards. Reads only the store, and starts without torch."""
