"""Failure patterns as a model names them, and the result that users get."""
