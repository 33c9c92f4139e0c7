"""Immutable pipelines from images to results. `runtime.factory` builds them from a bundle."""
