"""Labelled scores, and the formula of each metric."""
