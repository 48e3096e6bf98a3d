"""Why cases fail: the failing cases, grouped by their scorers' reasons."""
