"""The runner of evaluate jobs: `prepare` checks the models and rows, and `rank` scores them."""
