"""Which lines of a prompt the cases test: remove each, and see whether the scores notice."""
