"""What an edit did to the answers themselves. It needs no model."""
