"""Where the frame of each view comes from, and which part it belongs to."""
