"""The user's own code: where it lies, what it imports and reads, and whether this process runs today's version."""
