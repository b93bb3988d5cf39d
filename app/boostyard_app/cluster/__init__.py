"""Workers, the deadlines that detect a stuck job, and the service's health."""
