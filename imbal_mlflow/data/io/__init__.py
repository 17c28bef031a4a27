"""Read tables from files, URLs, OpenML and generators."""
