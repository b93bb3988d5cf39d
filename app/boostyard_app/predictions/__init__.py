"""Recording and downloading the output of predict jobs."""
