"""What helps a user judge data or a model: `check`, drawings and the report."""
