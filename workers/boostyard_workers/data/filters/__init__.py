"""Choosing the rows of a source that meet its `where`."""
