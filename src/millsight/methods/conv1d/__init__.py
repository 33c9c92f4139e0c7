"""A one-dimensional convolutional network, for tables."""
