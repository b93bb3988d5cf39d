"""The boosting loop, its checkpoints, and the checks that run before it."""
