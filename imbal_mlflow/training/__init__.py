"""One fit: split, search, calibrate, set thresholds and select. It imports no test rows, files or MLflow."""
