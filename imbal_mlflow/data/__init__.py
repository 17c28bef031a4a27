"""Read a table, assign roles to its columns, check it and split it."""
