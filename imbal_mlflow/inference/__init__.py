"""Batch prediction: read rows in chunks, score them and write the output file."""
