"""Writing rows to database tables."""
