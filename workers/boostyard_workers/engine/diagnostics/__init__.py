"""Warnings that a score may mislead, and the profile by which drift is measured."""
