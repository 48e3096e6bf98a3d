"""The editing loop: tries, their confirmation and promotion, and the history of a suite."""
