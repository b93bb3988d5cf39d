"""Finding and fetching a job's input files, and reading and writing object storage."""
