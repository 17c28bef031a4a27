"""`evaluate`, and the scores of external models. Nothing here imports MLflow."""
