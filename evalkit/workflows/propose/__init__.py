"""Proposing a small fix for a prompt, and proving it on cases that the search never saw."""
