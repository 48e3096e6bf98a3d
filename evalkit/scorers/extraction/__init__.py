"""Scorers for prompts that extract or compute values: a number, or the fields of a JSON object."""
