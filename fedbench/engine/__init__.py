"""Federated training of one run, round by round."""
