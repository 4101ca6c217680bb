"""From picture files to what a network takes: bright ink on black, 0 to 1, in the model's size."""
