"""Tables in, tables out. Nothing here can call a model."""
