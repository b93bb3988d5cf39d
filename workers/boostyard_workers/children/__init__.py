"""What runs in a worker's child processes. They hold no database or broker connection."""
