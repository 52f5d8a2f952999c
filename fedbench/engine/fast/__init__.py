"""Faster ways to compute what the eager engine computes. docs/speed.md describes each."""
