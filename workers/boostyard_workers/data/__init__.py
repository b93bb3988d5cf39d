"""The data pipeline, from the user's files to the rows that one rank trains on or scores.

While a job prepares, `planning.planner` reads all its data and records in a plan what every rank
must agree on. Each training rank then streams its own rows with `planning.shards`.
"""
