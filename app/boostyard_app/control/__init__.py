"""Thin loops that every API replica runs."""
