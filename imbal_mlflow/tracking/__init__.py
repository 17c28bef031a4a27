"""The MLflow client: runs, artifacts, score files and logged models."""
