"""Combines data, search and statistics into a `StudyResult`. This package does not import MLflow."""
