"""Claims, retrieval and verification, shared by the `grounded` scorer and the `correct` variant."""
