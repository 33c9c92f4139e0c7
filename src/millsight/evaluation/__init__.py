"""Metrics, and fitting thresholds to validation data."""
