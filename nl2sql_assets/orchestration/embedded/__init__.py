"""The fast path of this package's own commands. It uses private parts of Dagster, so only on tested versions."""
