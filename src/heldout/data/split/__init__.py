"""Assignment of rows to splits and folds, and the history of those assignments."""
