"""Webhooks: recording events, and delivering them to the URLs that projects have given."""
