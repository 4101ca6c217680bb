"""A reader for each layout, all giving the same lazy dataset; and the files of predictions and cameras."""
