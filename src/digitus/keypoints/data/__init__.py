"""A reader for each layout, all giving the same lazy dataset; the decoded cache; splits."""
