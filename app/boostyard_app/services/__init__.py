"""Transactions. Every change to a job locks its row first; see docs/architecture.md."""
