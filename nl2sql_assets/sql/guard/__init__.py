"""The guard: untrusted SQL in, and out comes SQL that can read only what a tenant may see.

sources/sql/guarded.py takes a statement through four steps:

1. `queries.parse` accepts a closed grammar, and returns the statement as a list of parts (tree.py). The parser is one
   object, built up in cursor.py, literals.py, expressions.py and queries.py.
   dialects.py and functions.py list what it accepts.
2. `routines.check_routines` refuses the hidden ways to call a function of the database's own.
3. `fences.fences_for` decides where a table's `where` must be finished before the statement sees a row. It goes by
   leakproof.py's list of what cannot fail, and predicates.py's reading of conditions and names.
4. `rewrite.rewrite` writes a new statement from the parts. headings.py and grouping.py have no part in safety: they
   keep column names and GROUP BY working as they do without the guard.

A new rule of the grammar must keep three things true. A name reaches the database only in quotes. A table is read
only through a `Table` part. A function is called only through a `Call` part, so no name or type may come to stand
before a bracket, nor before a parameter, which may be bound in brackets.

The grammar is our own, as sqlglot's trees are made for translating: they respell functions, types, joins and
operators, and a guarded query must mean exactly what its author wrote.
"""
