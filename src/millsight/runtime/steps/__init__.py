"""The schema of each kind of step in a manifest."""
