"""File readers. Each format is converted to Parquet, which later steps read."""
