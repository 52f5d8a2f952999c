"""Building a registered architecture, from scratch or from pretrained weights."""
