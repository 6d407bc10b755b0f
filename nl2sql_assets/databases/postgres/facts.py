"""PostgreSQL's tables and functions, as the facts that sources/sql/catalog.py reads."""

FACTS = r"""
WITH wanted AS (
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relhassubclass, c.relrowsecurity, c.reloptions, c.reltuples
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
      AND (lower(c.relname::text) IN :tables OR (:default_schema AND n.nspname = current_schema()))
), from_extension AS NOT MATERIALIZED (
    SELECT classid, objid FROM pg_catalog.pg_depend WHERE deptype = 'e'
)
SELECT json_build_object(
    'fact', 'table', 'schema', nspname, 'table', relname, 'description', obj_description(oid, 'pg_class'),
    'in_default_schema', nspname = current_schema(), 'needs_no_schema', pg_table_is_visible(oid), 'any_case', false,
    'rows', CASE WHEN reltuples > 0 THEN reltuples WHEN relkind = 'r' THEN pg_relation_size(oid) / 80 END,
    'is_view', relkind = 'v', 'is_derived', relkind IN ('v', 'm'), 'is_parent', relhassubclass,
    'is_child', EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = w.oid),
    'is_system', EXISTS (SELECT FROM from_extension WHERE classid = 'pg_class'::regclass AND objid = w.oid)
)::text
FROM wanted w
UNION ALL
SELECT json_build_object(
    'fact', 'column', 'schema', nspname, 'table', relname, 'name', attname, 'position', attnum,
    'type', format_type(atttypid, atttypmod), 'description', col_description(attrelid, attnum),
    'is_granted', has_column_privilege(attrelid, attnum, 'SELECT'), 'is_invisible', false,
    -- A domain at any depth has the output function of its base type.
    'base_type', (
        SELECT format_type(proargtypes[0], NULL) FROM pg_catalog.pg_proc
        WHERE oid = (SELECT typoutput FROM pg_catalog.pg_type WHERE oid = atttypid)),
    'labels', ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = atttypid ORDER BY enumsortorder),
    'collation', attcollation,
    'is_exact', (SELECT collisdeterministic FROM pg_catalog.pg_collation WHERE oid = attcollation),
    -- Of a view, only a column that is its table's own can be updated.
    'is_stored', CASE relkind WHEN 'v' THEN pg_column_is_updatable(attrelid, attnum, false) ELSE attgenerated <> 'v' END
)::text
FROM wanted w JOIN pg_catalog.pg_attribute ON attrelid = w.oid AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT json_build_object(
    'fact', 'unique', 'schema', nspname, 'table', relname, 'is_primary', indisprimary,
    'columns', ARRAY(
        SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = w.oid AND attnum = ANY (indkey[0:indnkeyatts - 1])
        ORDER BY array_position(indkey[0:indnkeyatts - 1], attnum))
)::text
FROM wanted w JOIN pg_catalog.pg_index ON indrelid = w.oid AND indisunique
UNION ALL
SELECT json_build_object('fact', 'server', 'version', '', 'encoding', current_setting('server_encoding'))::text
"""

FOREIGN_KEYS = """
UNION ALL
SELECT json_build_object(
    'fact', 'key', 'schema', w.nspname, 'table', w.relname, 'key', k.conname, 'position', part.place,
    'column', (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = w.oid AND attnum = part.own),
    'to_schema', other.nspname, 'to_table', other.relname,
    'to_column', (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = other.oid AND attnum = part.target)
)::text
FROM wanted w
JOIN pg_catalog.pg_constraint k ON k.conrelid = w.oid AND k.contype = 'f'
JOIN wanted other ON other.oid = k.confrelid
CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS part (own, target, place)
"""

ROUTINES = """
UNION ALL
SELECT json_build_object(
    'fact', 'function', 'name', proname,
    'is_created', n.nspname <> 'pg_catalog'
        AND NOT EXISTS (SELECT FROM from_extension WHERE classid = 'pg_proc'::regclass AND objid = p.oid),
    'takes_a_value', pronargs > 0 AND pronargs - pronargdefaults <= 1,
    'takes_a_row', pronargs - pronargdefaults <= 1 AND EXISTS (
        SELECT FROM pg_catalog.pg_type t
        WHERE t.oid IN (proargtypes[0], provariadic) AND (typcategory = 'C' OR typname IN (
            'record', 'any', 'anyelement', 'anynonarray', 'anycompatible', 'anycompatiblenonarray')))
)::text
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
WHERE proname IN :functions AND n.nspname = ANY (current_schemas(true))
UNION ALL
-- A type's name can be called too, as a cast.
SELECT json_build_object(
    'fact', 'function', 'name', typname, 'is_created', false, 'takes_a_value', true, 'takes_a_row', typtype = 'd'
        AND typcategory = 'C'
)::text
FROM pg_catalog.pg_type WHERE typname IN :functions AND typtype <> 'c' AND pg_type_is_visible(oid)
UNION ALL
SELECT json_build_object('fact', 'operator', 'name', oprname, 'function', proname)::text
FROM pg_catalog.pg_operator o
JOIN pg_catalog.pg_namespace n ON n.oid = oprnamespace
JOIN pg_catalog.pg_proc p ON p.oid = oprcode::oid
WHERE n.nspname <> 'pg_catalog' AND n.nspname = ANY (current_schemas(true))
  AND NOT EXISTS (SELECT FROM from_extension WHERE classid = 'pg_operator'::regclass AND objid = o.oid)
"""

# Added to FACTS for a datasource with `settings`. A policy of `true` lets every row through, and a view is as good as a
# policy if it reads a setting itself, or reads a table with one in the caller's name.
POLICY_FACTS = r"""
UNION ALL
SELECT json_build_object(
    'fact', 'policy', 'schema', nspname, 'table', relname,
    'bypasses_policy', relrowsecurity AND NOT row_security_active(oid),
    'has_policy', CASE relkind WHEN 'v' THEN
        pg_get_viewdef(oid) ~* '\mcurrent_(setting|user|role)\M' OR (
            reloptions::text ~* 'security_invoker=(t|on|y|1)' AND EXISTS (
                SELECT FROM pg_catalog.pg_rewrite r
                JOIN pg_catalog.pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
                WHERE ev_class = w.oid AND refclassid = 'pg_class'::regclass AND row_security_active(refobjid)))
    ELSE row_security_active(oid) AND (
        SELECT coalesce(bool_or(NOT polpermissive) OR NOT bool_or(pg_get_expr(polqual, polrelid) = 'true'), true)
        FROM pg_catalog.pg_policy
        WHERE polrelid = w.oid AND polcmd IN ('r', '*') AND EXISTS (
            SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END))
    END
)::text
FROM wanted w
"""
