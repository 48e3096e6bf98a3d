"""Can the judge be trusted? Its scores against people's labels, and its health without them."""
