"""Commands that store no run: `inspect`, `list`, `crosscheck` and `fedbench.check`."""
