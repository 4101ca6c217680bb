"""Commands that are made of other commands: the demo, and a grid of runs."""
