"""Databases whose SQL the guard does not know. Only statements read their `tables`, as we write all that SQL."""
