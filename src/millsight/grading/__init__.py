"""Grading of coils: pure functions, with no access to the store or to images."""
