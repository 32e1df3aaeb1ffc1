"""Detection of duplicate and related images."""
