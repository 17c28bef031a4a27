"""Divide rows into outer folds and validation folds."""
