"""Reading tables from files and Python objects."""
