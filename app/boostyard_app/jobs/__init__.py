"""Submitting, reading, stopping and deleting jobs."""
