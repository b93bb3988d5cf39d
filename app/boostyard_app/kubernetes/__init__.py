"""What the API does for its workers when they are Kubernetes pods."""
