"""The default for clean images with few defects or none."""
