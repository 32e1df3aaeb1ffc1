"""Side-by-side timings. No test depends on them."""
