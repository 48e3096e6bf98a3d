"""What a person reads: sentences, figures, HTML and Markdown. Nothing here can call a model."""
