"""Braid's collectives for Python. `braid.torch` brings them to PyTorch."""
