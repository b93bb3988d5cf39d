"""The Boostyard worker: a Celery consumer that runs each rank in a disposable child process."""
