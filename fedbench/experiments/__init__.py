"""The planning, scheduling and tuning of many runs. Start reading at sweep.py."""
