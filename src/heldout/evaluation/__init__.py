"""The test stage, comparisons of experiments, and audits."""
