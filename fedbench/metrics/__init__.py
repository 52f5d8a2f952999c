"""What a model is scored by. It needs no torch, so that reports can score stored predictions."""
