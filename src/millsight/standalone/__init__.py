"""A bundle as one ONNX model that includes its preprocessing and its thresholds."""
