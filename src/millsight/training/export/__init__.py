"""Exporting networks to ONNX."""
