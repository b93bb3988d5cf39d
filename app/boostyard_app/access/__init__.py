"""API keys, roles and projects."""
