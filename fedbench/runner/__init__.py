"""Planning a sweep and training its runs in worker processes."""
