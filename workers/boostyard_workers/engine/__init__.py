"""Training with XGBoost, such that the model depends on the data and the spec alone."""
