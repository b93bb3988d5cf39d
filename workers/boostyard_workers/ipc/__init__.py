"""What a worker and its child processes send each other."""
