"""One handler for each job kind, which holds everything that differs between the kinds."""
