"""Presentation of results as sentences, tables, figures and an HTML page. No module here imports a model library."""
