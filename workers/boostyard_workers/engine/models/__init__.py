"""Reading and writing model files, and predicting with them."""
