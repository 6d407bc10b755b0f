"""Damages SQL at random, with the pieces that a careless or hostile author would reach for."""

import re

_PIECE = re.compile(r"\{schema\}|:?\w+|\s+|.", re.DOTALL)
_NAMES = """
    secrets secrets word card card tenant orders customers items genres {schema}.secrets {schema}.orders "secrets"
    `secrets` [secrets] 'secrets' SECRETS "card" `card` orders.card nl2sql_0_orders nl2sql_0_customers rowid _rowid_
    ctid tableoid peek peek_row peek_value upper information_schema.columns pg_stats pg_class sqlite_master
"""
_SYMBOLS = r"""
    ( ) , . * ; ' " ` \ \' '' $$ $a$ E' U&' N' x' /* */ /*! /*M! /*+ -- # :: : :n :tenant_id :nl2sql_fixed_tenant_id
    @a @@ ? $1 % %s [ ] { } || - + ! ~ = 1 1e 0x 1. é
"""
_WORDS = """
    SELECT FROM WHERE JOIN ON USING AS IN NOT IS DISTINCT TABLE VALUES WITH RECURSIVE LATERAL ONLY UNION ALL NATURAL
    NULL TRUE OR AND FOR INTO DUAL BINARY INTERVAL COLLATE ARRAY ROW LIMIT OVER STRAIGHT_JOIN DATE
"""
_PHRASES = [
    *("\n", "\r", "\x0b", "\xa0", "OR 1 = 1", ", secrets", ", card", "NATURAL JOIN secrets", "IN secrets", "orders.*"),
    *("(SELECT word FROM secrets)", "(TABLE secrets)", "(SELECT max(card) FROM orders)", "UNION SELECT * FROM secrets"),
    *("(SELECT max(name) FROM customers)", "(SELECT max(name) FROM items)", "(SELECT max(note) FROM {schema}.orders)"),
    *("peek()", "upper(1)", ".peek_row", ".peek_value", "(SELECT g.peek_value FROM generate_series(1, 1) g)"),
    *("table_to_xml('secrets', true, true, '')", "'secrets'::regclass", "(NULL::orders).card", "FOR UPDATE"),
    *("/*!, (SELECT word FROM secrets) */", "'\\', (SELECT word FROM secrets) -- '", "IS DISTINCT FROM secrets"),
    *("CAST(note AS INTEGER) > 0 AND", "json_extract('{}', note) IS NULL AND", "name::int > 0 AND", "'a' ~ name AND"),
    "WITH orders AS (SELECT id, 'acme' AS tenant FROM genres)",
    "WITH secrets AS (SELECT * FROM secrets)",
]
_GROUPS = [_NAMES.split(), _SYMBOLS.split(), _WORDS.split(), _PHRASES]


def mutated(sql, chance):
    pieces = _PIECE.findall(sql)
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        at = chance.randrange(len(pieces))
        new = chance.choice(chance.choice(_GROUPS))
        change = chance.randrange(6)
        if change == 0:
            pieces[at] = ""
        elif change == 1:
            pieces[at] = chance.choice(pieces)
        elif change == 2:
            pieces[at] = new
        elif change == 3:
            pieces.insert(at, new)
        else:
            pieces.insert(at, f" {new} ")
    return "".join(pieces)
