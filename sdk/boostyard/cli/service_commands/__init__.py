"""The commands that run the service, and manage its keys, models, webhooks and workers."""
