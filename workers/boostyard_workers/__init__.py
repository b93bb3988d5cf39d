"""The worker: a Celery consumer that runs ranks in disposable child processes."""
