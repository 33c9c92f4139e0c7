"""Caching, sampling and augmenting training images."""
