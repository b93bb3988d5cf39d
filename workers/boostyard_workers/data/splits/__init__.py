"""Assigning rows to folds, ranking queries and samples, reproducibly."""
