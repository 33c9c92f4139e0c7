"""From the cameras' results to coils and defects. No I/O and no threads."""
