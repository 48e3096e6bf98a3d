"""Jobs that are built on runs, and the links to other tools."""
