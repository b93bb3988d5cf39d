"""Measurements. Each module is one `make` target, and docs/performance.md holds the figures."""
