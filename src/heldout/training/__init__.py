"""Runs, the one training loop, the run store and the executors."""
