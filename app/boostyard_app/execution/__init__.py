"""A job's states and attempts, and the reports of its ranks."""
