"""SQLite's tables, as the facts that sources/sql/catalog.py reads."""

MAY_BE_BROKEN = "SELECT name FROM main.sqlite_master WHERE type IN ('table', 'view') AND NOT rootpage"
COLUMN_NAMES = "SELECT name FROM pragma_table_xinfo(:table)"

FACTS = """
WITH wanted AS MATERIALIZED (
    SELECT name, type, rootpage, sql FROM main.sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
      AND (:default_schema OR lower(name) IN :tables) AND name NOT IN :broken
), suffixes (suffix) AS (
    VALUES ('_config'), ('_content'), ('_data'), ('_docsize'), ('_idx'), ('_segdir'), ('_segments'), ('_stat'),
        ('_node'), ('_parent'), ('_rowid')
), shadows AS MATERIALIZED (
    -- The ordinary tables in which full-text search and R*Tree keep a virtual table's rows.
    SELECT lower(name) || suffix AS name FROM main.sqlite_master, suffixes WHERE type = 'table' AND NOT rootpage
), columns AS MATERIALIZED (
    SELECT wanted.name AS owner, rootpage, sql, info.* FROM wanted, pragma_table_xinfo(wanted.name) AS info
)
SELECT json_object(
    'fact', 'table', 'schema', 'main', 'table', name, 'description', NULL,
    'in_default_schema', 1, 'needs_no_schema', 1, 'any_case', 1, 'is_view', type = 'view', 'is_system', 0,
    'is_derived', NOT rootpage, 'is_parent', 0, 'is_child', lower(name) IN (SELECT name FROM shadows)
)
FROM wanted
UNION ALL
SELECT json_object(
    'fact', 'column', 'schema', 'main', 'table', owner, 'name', name, 'position', cid, 'type', type,
    'description', NULL, 'is_granted', 1, 'is_invisible', hidden = 1,
    'is_exact', rootpage AND sql NOT LIKE '%collate%', 'is_stored', rootpage AND hidden <> 2
)
FROM columns
UNION ALL
SELECT json_object(
    'fact', 'key', 'schema', 'main', 'table', owner, 'key', 'primary', 'position', pk, 'column', name,
    'to_schema', NULL, 'to_table', NULL, 'to_column', NULL
)
FROM columns WHERE pk > 0
"""

# A reference is spelled as it was written, and one with no columns means the primary key.
FOREIGN_KEYS = """
UNION ALL
SELECT json_object(
    'fact', 'key', 'schema', 'main', 'table', wanted.name, 'key', 'foreign ' || link.id, 'position', link.seq,
    'column', link.`from`, 'to_schema', 'main', 'to_table', link.`table`,
    'to_column', coalesce(link.`to`, (SELECT name FROM pragma_table_info(link.`table`) WHERE pk = link.seq + 1), '')
)
FROM wanted, pragma_foreign_key_list(wanted.name) AS link
UNION ALL
SELECT json_object(
    'fact', 'unique', 'schema', 'main', 'table', wanted.name, 'is_primary', 0,
    'columns', json((SELECT json_group_array(name) FROM pragma_index_info(each.name) WHERE name IS NOT NULL))
)
FROM wanted, pragma_index_list(wanted.name) AS each WHERE each.`unique`
"""

ROUTINES = ""
