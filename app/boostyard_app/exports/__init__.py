"""Sending a stored model to a client: as the file that it is, or as an MLflow model."""
