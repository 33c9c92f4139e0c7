"""The database of coils, defects and signals: SQLite or PostgreSQL, through one code path."""
