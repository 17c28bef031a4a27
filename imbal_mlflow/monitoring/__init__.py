"""`monitor` and `audit`, with their estimators and their HTML report."""
