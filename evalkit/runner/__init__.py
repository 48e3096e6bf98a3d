"""All that decides which calls to make; tables out."""
