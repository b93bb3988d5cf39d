"""Boostyard's control plane: the REST API, its background loops and the database schema.

Workers import this package too, to claim ranks and to record the ranks' reports in the database.
"""
