"""Finding an answer's claims, checking them against sources, and correcting those that fail."""
