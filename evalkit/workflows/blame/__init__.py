"""Which part of a prompt edit did the damage."""
