"""The code that drives XGBoost, so that a model depends only on the job's data and spec."""
