"""Creating, configuring and verifying a project."""
