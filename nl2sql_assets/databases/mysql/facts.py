"""MySQL's and MariaDB's tables and functions, as the facts that sources/sql/catalog.py reads."""

# With no joins: MariaDB then opens only the tables that pass this test.
_WANTED = """(table_schema = DATABASE() OR LOWER(table_schema) IN :schemas)
    AND (LOWER(table_name) IN :tables OR (:default_schema AND table_schema = DATABASE()))"""

FACTS = f"""
SELECT CAST(JSON_OBJECT(
    'fact', 'table', 'schema', table_schema, 'table', table_name,
    'description', IF(table_type = 'VIEW', NULL, table_comment),
    'in_default_schema', BINARY table_schema = DATABASE(), 'needs_no_schema', BINARY table_schema = DATABASE(),
    'any_case', @@lower_case_table_names > 0, 'is_view', table_type = 'VIEW', 'is_derived', table_type = 'VIEW',
    'is_child', FALSE, 'is_parent', FALSE, 'is_system', FALSE, 'rows', NULLIF(table_rows, 0)
) AS CHAR)
FROM information_schema.tables
WHERE {_WANTED} AND table_type IN ('BASE TABLE', 'VIEW', 'SYSTEM VERSIONED')
UNION ALL
SELECT CAST(JSON_OBJECT(
    'fact', 'column', 'schema', table_schema, 'table', table_name, 'name', column_name, 'position', ordinal_position,
    'type', CAST(column_type AS CHAR), 'description', CAST(column_comment AS CHAR),
    'is_granted', privileges LIKE '%select%', 'is_invisible', COALESCE(extra, '') LIKE '%INVISIBLE%',
    'is_in_key', column_key = 'PRI', 'is_unique', column_key = 'UNI', 'refers', column_key = 'MUL',
    'collation', collation_name,
    'is_exact', collation_name IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin')
) AS CHAR)
FROM information_schema.columns
WHERE {_WANTED}
UNION ALL
SELECT CAST(JSON_OBJECT('fact', 'server', 'version', VERSION()) AS CHAR)
"""

FOREIGN_KEYS = f"""
UNION ALL
SELECT CAST(JSON_OBJECT(
    'fact', 'key', 'schema', table_schema, 'table', table_name, 'key', constraint_name, 'position', ordinal_position,
    'column', column_name, 'to_schema', referenced_table_schema, 'to_table', referenced_table_name,
    'to_column', referenced_column_name
) AS CHAR)
FROM information_schema.key_column_usage
WHERE {_WANTED} AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
"""

ROUTINES = """
UNION ALL
SELECT CAST(JSON_OBJECT(
    'fact', 'function', 'name', LOWER(routine_name), 'is_created', TRUE, 'takes_a_value', FALSE, 'takes_a_row', FALSE
) AS CHAR)
FROM information_schema.routines
WHERE routine_schema = DATABASE() AND routine_type = 'FUNCTION' AND LOWER(routine_name) IN :functions
"""
