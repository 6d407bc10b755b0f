"""What is particular to each database: connecting, reading and writing."""
