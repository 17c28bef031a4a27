"""Infer the schema of a training table."""
