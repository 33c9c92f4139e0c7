"""A classifier whose classes are triangular fuzzy sets, with Grad-CAM masks."""
