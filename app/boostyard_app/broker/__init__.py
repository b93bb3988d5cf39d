"""The Celery broker, through which the API tells a worker to start a rank."""
