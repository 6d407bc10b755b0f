"""All that parses SQL."""
