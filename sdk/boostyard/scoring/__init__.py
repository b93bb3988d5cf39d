"""Scoring rows with a model file, and the rules of encoding that the workers follow too.

An MLflow export carries a copy of this package under another name. So its modules use relative
imports, and need nothing from the rest of the SDK but `errors` and `spelling`.
"""
