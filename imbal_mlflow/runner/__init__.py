"""Run a study under MLflow tracking, record its trials, and resume it."""
