"""Parse the cells of a table, independently of their format and dtype."""
