"""Findings as figures and as one HTML page. Imports no torch."""
