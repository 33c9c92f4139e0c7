"""Finding, reading and simulating images."""
