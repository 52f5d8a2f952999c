"""A comparison of fedbench with a bare loop and other frameworks. See docs/speed.md."""
