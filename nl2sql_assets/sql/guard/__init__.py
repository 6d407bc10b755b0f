"""The guard: untrusted SQL in, and out comes SQL that can read only what a tenant may see.

`queries.parse` accepts a closed grammar, and `rewrite.rewrite` writes a new statement from what it found.
The parser is built up in cursor.py, literals.py, expressions.py and queries.py; dialects.py and functions.py hold its
lists.

The grammar is our own, as sqlglot's trees are made for translating: they respell functions, types, joins and
operators, and a guarded query must mean exactly what its author wrote.
"""
