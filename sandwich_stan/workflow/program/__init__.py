"""A user's program and data, built and open: what every other step evaluates."""
