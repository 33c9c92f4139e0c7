"""A CNN and HOG-LBP descriptors, each with a cascade classifier, fused by their accuracy."""
