"""Inference engines behind the `InferenceSession` interface."""
