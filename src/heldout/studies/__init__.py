"""Experiments that plan runs and summarize them, one file each."""
