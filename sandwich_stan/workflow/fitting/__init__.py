"""From an open model to a result: the steps that the verbs share."""
