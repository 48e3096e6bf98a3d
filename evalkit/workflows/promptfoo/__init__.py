"""A promptfoo configuration as a suite."""
