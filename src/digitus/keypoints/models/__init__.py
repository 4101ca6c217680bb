"""The module that goes from raw frames to points, and its parts."""
