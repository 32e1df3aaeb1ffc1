"""The journal of runs, and its mirror in MLflow."""
