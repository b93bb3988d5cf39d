"""Parsing single values: numbers, dates and booleans in text cells, and Arrow arrays."""
