"""Rules and scores in, one Decision out."""
