"""What all routes share: FastAPI dependencies, error responses, request checks and logging."""
