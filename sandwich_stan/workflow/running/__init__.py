"""Running Stan on an open model: options, optima, the sampler, and work on executors."""
