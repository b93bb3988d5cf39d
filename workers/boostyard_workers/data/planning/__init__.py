"""Reading all the data once while a job prepares, and dividing its rows among ranks."""
