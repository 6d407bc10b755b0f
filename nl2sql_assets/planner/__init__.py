"""From one statement, the tables that it names and what their sources can compute, to sub-queries and a combine."""
