"""One runner for each job kind: how it is prepared, and what each of its ranks does."""
