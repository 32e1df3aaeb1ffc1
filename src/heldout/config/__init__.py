"""The typed, frozen params. Imports no torch."""
