"""Labelled images, and their division among clients."""
