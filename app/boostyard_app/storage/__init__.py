"""Object storage: reading and writing objects, naming their folders, and deleting them."""
