"""Job states, attempts and restarts, and the recording of what ranks report."""
