"""Cameras, steadying, calibration and triangulation: tensors in, tensors out."""
