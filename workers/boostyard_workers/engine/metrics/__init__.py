"""Evaluation metrics, computed over the rows of all ranks."""
