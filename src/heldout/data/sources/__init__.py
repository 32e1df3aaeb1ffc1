"""Readers that list the examples of a data source."""
