"""`register`: model versions, and the promotion gate that decides whether an alias moves."""
