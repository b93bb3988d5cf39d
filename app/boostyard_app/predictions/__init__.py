"""The output of predict jobs."""
