"""Users' files and the run folder."""
