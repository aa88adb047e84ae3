"""One file a verb. The folders hold the steps that the verbs share."""
