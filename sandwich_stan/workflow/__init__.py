"""One file a verb, and the steps that the verbs share."""
