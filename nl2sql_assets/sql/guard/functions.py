"""The built-in functions that see nothing but their arguments and the clock.

Before adding a name, check every overload: none may run SQL, read a file, a catalog or a setting, or take a lock.
"""


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


_EVERYWHERE = """
    exists coalesce nullif avg count max min sum
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    abs acos asin atan atan2 ceil ceiling cos degrees exp floor ln log log10 mod pi pow power radians round sign sin
    sqrt tan concat concat_ws date format length lower ltrim octet_length replace rtrim substr substring trim upper
"""

POSTGRES = _names(
    _EVERYWHERE,
    "all any array some row grouping rollup cube greatest least num_nonnulls num_nulls",
    # Aggregates
    """any_value array_agg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every mode
    percentile_cont percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy
    regr_syy stddev stddev_pop stddev_samp string_agg var_pop var_samp variance""",
    # Numbers
    """acosd acosh asind asinh atan2d atand atanh cbrt cosd cosh cot div factorial gcd lcm min_scale pg_size_pretty
    random scale sind sinh tand tanh trim_scale trunc width_bucket""",
    # Text
    """ascii bit_length btrim char_length character_length chr convert_from convert_to decode encode gen_random_uuid
    initcap left lpad md5 overlay position quote_ident quote_literal quote_nullable regexp_count regexp_instr
    regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr
    repeat reverse right rpad sha224 sha256 sha384 sha512 split_part starts_with string_to_array string_to_table
    strpos to_char to_hex to_number translate phraseto_tsquery plainto_tsquery to_tsquery to_tsvector ts_headline
    ts_rank ts_rank_cd normalize websearch_to_tsquery""",
    # Time
    """age clock_timestamp date_bin date_part date_trunc extract isfinite justify_days justify_hours justify_interval
    make_date make_interval make_time make_timestamp make_timestamptz now statement_timestamp timezone to_date
    to_timestamp transaction_timestamp""",
    # Arrays, ranges and addresses
    """array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position
    array_positions array_prepend array_remove array_replace array_to_string array_upper cardinality generate_series
    generate_subscripts unnest daterange int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange
    upper_inc upper_inf range_agg range_merge trim_array family host masklen network""",
    # JSON
    """array_to_json row_to_json to_json to_jsonb json_agg json_array_elements json_array_elements_text
    json_array_length json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object json_object_agg json_object_keys json_strip_nulls json_typeof jsonb_agg
    jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each
    jsonb_each_text jsonb_exists jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg
    jsonb_object_keys jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array
    jsonb_path_query_first jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_typeof json_to_record json_to_recordset
    jsonb_to_record jsonb_to_recordset""",
)

# For a datasource with `settings` and no `tables`, where nothing is hidden. None of them changes a setting.
POSTGRES_SESSION = _names(
    """current_catalog current_database current_role current_schema current_setting current_user pg_backend_pid
    pg_sleep pg_typeof session_user user version"""
)

# Of MySQL or MariaDB. Where the server lacks one, a stored function could answer to the name; that is checked.
MYSQL = _names(
    _EVERYWHERE,
    "all any some row grouping greatest least if ifnull isnull convert nvl nvl2",
    # Aggregates
    """any_value bit_and bit_or bit_xor group_concat median percentile_cont percentile_disc std stddev stddev_pop
    stddev_samp var_pop var_samp variance""",
    # Numbers
    "bin bit_count conv cot crc32 log2 oct rand truncate",
    # Text
    """ascii bin_to_uuid bit_length char char_length character_length elt field find_in_set from_base64 hex inet_aton
    inet_ntoa insert instr lcase left locate lpad md5 mid ord position quote regexp_instr regexp_like regexp_replace
    regexp_substr repeat reverse right rpad sha1 sha2 soundex space strcmp substring_index to_base64 to_char ucase
    sha unhex uuid_to_bin""",
    # Time
    """adddate addtime convert_tz curdate curtime date_add date_format date_sub datediff day dayname dayofmonth
    dayofweek dayofyear extract from_days from_unixtime hour last_day makedate maketime microsecond minute month
    monthname now period_add period_diff quarter sec_to_time second str_to_date subdate subtime sysdate time
    time_format time_to_sec timediff timestamp timestampadd timestampdiff to_days to_seconds unix_timestamp week
    weekday weekofyear year yearweek""",
    # JSON
    """json_array json_arrayagg json_contains json_contains_path json_depth json_extract json_insert json_keys
    json_length json_merge_patch json_merge_preserve json_object json_objectagg json_overlaps json_query json_quote
    json_remove json_replace json_search json_set json_table json_type json_unquote json_valid json_value
    json_pretty""",
)

SQLITE = _names(
    _EVERYWHERE,
    "if ifnull iif typeof group_concat string_agg total",
    "acosh asinh atanh cosh log2 random sinh tanh trunc",
    "char glob hex instr like printf quote soundex unhex unicode zeroblob",
    "datetime julianday strftime time timediff unixepoch",
    """json json_array json_array_length json_each json_extract json_group_array json_group_object json_insert
    json_object json_patch json_quote json_remove json_replace json_set json_tree json_type json_valid""",
)
