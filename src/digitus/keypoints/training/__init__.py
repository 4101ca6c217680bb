"""The plan of a run, and the one loop that carries it out."""
