"""The verbs, one file each. `millsight` exports them, and the command line calls them."""
