"""The statistics of an evaluation report, from labels and predictions."""
