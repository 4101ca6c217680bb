"""`check`: whether a data set will work, and what to do if not."""
