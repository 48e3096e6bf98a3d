"""Where a request is really answered: a live API, a Batch API, or a model in this process."""
