"""YOLOv4: CSPDarknet53, SPP and a path-aggregation neck, with anchors fitted to the data."""
