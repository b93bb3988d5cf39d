"""Start-up of a worker's child processes, which hold no database or broker connection."""
