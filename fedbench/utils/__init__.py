"""Small tools that any package may use."""
