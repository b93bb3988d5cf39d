"""Starting the service's processes, and assembling the FastAPI application."""
