"""One run of federated training.

Read `Federation.run_round` in federation.py first: it selects, trains, aggregates and records.
run.py repeats it, scores the model and writes checkpoints.
"""
