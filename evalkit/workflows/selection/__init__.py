"""Choosing a small golden set from a large pool of scored cases."""
