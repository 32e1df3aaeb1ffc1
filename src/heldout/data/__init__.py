"""Sources, decoding, duplicates, the split and packed arrays."""
