"""Many runs: planning them, scheduling them on workers, and tuning. Start at sweep.py."""
