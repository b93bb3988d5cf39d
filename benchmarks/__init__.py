"""Benchmarks. Each one is a module with a `make` target; docs/performance.md has the results."""
