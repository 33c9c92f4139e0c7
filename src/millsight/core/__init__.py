"""Records, boxes, errors and safe output: what every other layer shares."""
