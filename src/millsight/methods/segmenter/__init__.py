"""A small fully convolutional network that gives a map for each class over a whole frame."""
