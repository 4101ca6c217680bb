"""The run folder, and the migrations that open older ones."""
