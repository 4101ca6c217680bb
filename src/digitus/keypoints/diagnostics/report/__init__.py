"""`report.html`: why a model is right or wrong, in one file."""
