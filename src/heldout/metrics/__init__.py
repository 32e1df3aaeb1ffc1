"""Tasks and the scoring of predictions. Imports no torch."""
