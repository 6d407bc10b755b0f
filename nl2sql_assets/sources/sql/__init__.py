"""SQL sub-queries."""
