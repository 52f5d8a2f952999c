"""What an algorithm is, and what its hooks are given.

Weights, gradients and extra tensors are flat vectors over the model's trainable parameters.
"""
