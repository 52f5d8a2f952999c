"""The scripts that measure the numbers in docs/."""
