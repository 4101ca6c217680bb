"""Digits of both kinds: 3D fingertips from RGB-D cameras, and handwritten numerals (`digitus.digits`)."""

from digitus.errors import InputError

__all__ = ["InputError"]
