"""Fitting the tile quality checks."""
