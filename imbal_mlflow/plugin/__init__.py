"""`compare`, `log_scores` and the MLflow evaluator."""
