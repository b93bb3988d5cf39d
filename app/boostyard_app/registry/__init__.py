"""The model registry: named models, their versions and their aliases."""
