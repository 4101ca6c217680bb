"""Self-calibration: recordings in, cameras with their uncertainty out."""
