"""What a model is told before it asks: the tables, their values, and the operator's definitions."""
