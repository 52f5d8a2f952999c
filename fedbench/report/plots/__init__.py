"""Plots, drawn from a report alone."""
