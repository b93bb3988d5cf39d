"""Settings, errors, logging and shared data types. Nothing here uses the database."""
