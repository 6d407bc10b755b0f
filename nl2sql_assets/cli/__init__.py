"""The nl2sql-assets command: parse, call, print."""
