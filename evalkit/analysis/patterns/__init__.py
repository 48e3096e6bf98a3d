"""Why cases fail: the failing and fallen cases, grouped by their scorers' reasons."""
