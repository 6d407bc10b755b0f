"""Queries that describe a sink's table. Each takes the table's quoted name."""

from nl2sql_assets.databases.writer import VALUE

# Each column's name and declaration, seen through any domains, and how it compares if that is not exactly.
COLUMNS = f"""
WITH RECURSIVE typed (attnum, attname, attcollation, type, modifier, is_array, depth) AS (
    SELECT attnum, attname, attcollation, atttypid, atttypmod, false, 0 FROM pg_attribute
    WHERE attrelid = to_regclass({VALUE}) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, attcollation, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        greatest(modifier, typtypmod), is_array OR typtype <> 'd', depth + 1
    FROM typed JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR (typcategory = 'A' AND typarray = 0)
)
SELECT DISTINCT ON (attnum) attname, format_type(type, modifier) || CASE WHEN is_array THEN '[]' ELSE '' END,
    CASE WHEN typname = 'citext' THEN 'its type, citext'
    WHEN NOT collisdeterministic THEN 'the collation ' || collname END
FROM typed JOIN pg_type ON pg_type.oid = type LEFT JOIN pg_collation ON pg_collation.oid = attcollation
ORDER BY attnum, depth DESC
"""

# For each index that an upsert can name: its columns, and the index's own collations where those are not exact.
UNIQUE_KEYS = f"""
SELECT array_agg(attname::text), array_agg(CASE WHEN NOT collisdeterministic THEN 'the collation ' || collname END)
FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
LEFT JOIN pg_collation ON pg_collation.oid = indcollation[place]
WHERE indrelid = to_regclass({VALUE}) AND indisunique AND indisvalid AND indimmediate
AND indpred IS NULL AND indexprs IS NULL GROUP BY indexrelid
"""

# Whether row-level security applies to us, and whether a table with an index of ours needs a replica identity.
TRAITS = f"""
SELECT row_security_active(oid),
    relreplident = 'd' AND pg_has_role(relowner, 'USAGE') AND EXISTS (SELECT FROM pg_publication) AND (
        SELECT bool_or(indexes.relname ~ '^nl2sql_') AND NOT bool_or(indisprimary)
        FROM pg_index JOIN pg_class AS indexes ON indexes.oid = indexrelid WHERE indrelid = tables.oid
    ) IS TRUE
FROM pg_class AS tables WHERE oid = to_regclass({VALUE})
"""
