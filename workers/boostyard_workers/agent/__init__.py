"""The worker's own process, which talks to the broker and the database."""
