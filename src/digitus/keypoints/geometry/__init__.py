"""Cameras, warps, triangulation, kinematics and error metrics: arrays in, arrays out."""
