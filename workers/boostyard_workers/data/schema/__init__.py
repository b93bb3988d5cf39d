"""Choosing each column's type, and encoding its values as the numbers that XGBoost takes."""
