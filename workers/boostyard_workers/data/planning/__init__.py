"""Reading all of a job's data to make its plan, and dividing the rows among its ranks."""
