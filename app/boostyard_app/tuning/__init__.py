"""Sweeps: choosing trials, launching them as child jobs, and pruning them."""
