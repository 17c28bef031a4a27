"""Checks that can stop a study: leaks, duplicates, entities and class counts."""
