"""Training, export and calibration for each task."""
