"""Execution of runs on local workers or a Ray cluster."""
