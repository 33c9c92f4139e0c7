"""The acceptance test: reported defects against reference defects, and agreed limits."""
