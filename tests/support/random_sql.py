"""Random queries over tests.support.shared_shop. Each has one right answer, whatever plan the database chooses."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tests.support.shared_shop import SERVERS, VISIBLE

_NUMBERS = ("id", "customer_id", "order_id", "qty")
_TEXTS = ("name", "city", "note", "tenant")


def ordinary_statements(server):
    lines = Path(__file__).with_name("model_sql.txt").read_text().splitlines()[1:]
    return [line[5:] for line in lines if line[SERVERS.index(server)] != "-"]


@dataclass
class Relation:
    alias: str
    numbers: list
    texts: list


class RandomSql:
    def __init__(self, chance, server):
        """`server` is postgresql, mariadb, mysql or sqlite."""
        self.chance, self.server = chance, server
        self.pick = chance.choice
        self.numbers = count(1)

    def sometimes(self, share=0.3):
        return self.chance.random() < share

    def statement(self):
        if self.sometimes(0.6):
            return self.query([], {}, 2)
        relations, source = self.sources([], {}, 1)
        items = ["*", f"{self.pick(relations).alias}.*", f"{self.number(relations, {}, 1)}, {self.text(relations)}"]
        if self.server == "postgresql":
            alias = self.pick(relations).alias
            items += [alias, f"row_to_json({alias})::text", f"to_jsonb({alias}.*), {alias} IS NULL"]
        return f"SELECT {self.pick(items)} FROM {source} WHERE {self.condition(relations, {}, 1)}"

    def query(self, outer, ctes, depth):
        """Its columns are always id and name, which most tables have too."""
        if depth and self.sometimes(0.3):
            name = self.pick([*VISIBLE, "secrets", "recent"])
            # To SQLite, a CTE's own name in its body is recursion.
            inner = ctes | {name: None} if self.server == "sqlite" else ctes
            body = self.query([], inner, depth - 1)
            return f"WITH {name} AS ({body}) {self.compound(outer, ctes | {name: True}, depth - 1)}"
        return self.compound(outer, ctes, depth)

    def compound(self, outer, ctes, depth):
        sql = self.select(outer, ctes, depth)
        while depth and self.sometimes(0.2):
            sql += f" {self.pick(['UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT'])} {self.select(outer, ctes, depth - 1)}"
        if self.sometimes(0.15):
            sql += f" ORDER BY 1 {self.pick(['', 'DESC'])}, 2 LIMIT {self.pick(['4', ':n', '3 OFFSET 1'])}"
        return sql

    def select(self, outer, ctes, depth):
        own, source = self.sources(outer, ctes, depth)
        where = f" WHERE {self.condition(own + outer, ctes, depth)}" if self.sometimes(0.6) else ""
        if self.sometimes(0.2):
            key, value = self.column(own, "texts"), self.column(own, "numbers")
            total = self.pick(["count(*)", f"count(DISTINCT {value})", f"max({value})"])
            return f"SELECT {total} AS id, {key} AS name FROM {source}{where} GROUP BY {key}"
        number = self.number(own + outer, ctes, depth)
        if self.sometimes(0.1):
            number = f"rank() OVER (ORDER BY {self.column(own, 'numbers')})"
        return f"SELECT {self.pick(['', '', 'DISTINCT '])}{number} AS id, {self.text(own)} name FROM {source}{where}"

    def sources(self, outer, ctes, depth):
        first, sql = self.source(ctes, depth, may_keep_name=not outer)
        relations = [first]
        for _ in range(self.pick([0, 0, 1, 1, 2] if depth else [0, 0, 1])):
            if depth and self.server in ("postgresql", "mysql") and self.sometimes(0.15):
                lateral = self.derived()
                sql += f" LEFT JOIN LATERAL ({self.select(relations, ctes, 0)}) {lateral.alias} ON TRUE"
                relations = [*relations, lateral]
                continue
            relation, other = self.source(ctes, depth)
            on = f"ON {self.column(relations, 'numbers')} = {self.column([relation], 'numbers')}"
            joins = [f"{kind} JOIN {other} {on}" for kind in ("", "INNER", "LEFT", "LEFT OUTER", "RIGHT")]
            if self.server in ("postgresql", "sqlite"):
                joins.append(f"FULL JOIN {other} {on}")
            if len(relations) == 1:
                joins += [f"LEFT JOIN {other} USING (id)", f"NATURAL JOIN {other}", f"CROSS JOIN {other}"]
            sql += f" {self.pick(joins)}"
            relations = [*relations, relation]
        if len(relations) == 1 and self.sometimes(0.1):
            relation, other = self.source(ctes, 0)
            return [first, relation], f"{sql}, {other}"
        return relations, sql

    def derived(self):
        return Relation(f"t{next(self.numbers)}", ["id"], ["name"])

    def source(self, ctes, depth, may_keep_name=False):
        relation = self.derived()
        if depth and self.sometimes(0.2):
            return relation, f"({self.query([], ctes, depth - 1)}) AS {relation.alias}"
        usable = [name for name, defined in ctes.items() if defined]
        name = self.pick([*VISIBLE, *usable * 3])
        if name in usable and (name not in VISIBLE or self.sometimes(0.8)):
            return relation, f"{self.spelled(name, is_table=True)} {relation.alias}"
        relation.numbers = [column for column in VISIBLE[name] if column in _NUMBERS]
        relation.texts = [column for column in VISIBLE[name] if column in _TEXTS]
        table = self.spelled(name, is_table=True)
        if name in ctes or self.sometimes(0.2):
            table = f"{{schema}}.{table}"
        if may_keep_name and self.sometimes(0.5):
            relation.alias = name
            return relation, table
        return relation, f"{table} {self.pick(['', 'AS '])}{relation.alias}"

    def spelled(self, name, is_table=False):
        spellings = [name, name, f'"{name}"', name.upper(), name.title()]
        if self.server in ("mysql", "mariadb"):
            spellings = [name, f"`{name}`"] if is_table else [name, f"`{name}`", name.upper()]
        elif self.server == "sqlite":
            spellings += [f"[{name.title()}]", f"`{name}`"]
        return self.pick(spellings)

    def column(self, relations, kind):
        relation = self.pick(relations)
        return f"{relation.alias}.{self.spelled(self.pick(getattr(relation, kind)))}"

    def number(self, relations, ctes, depth):
        column = self.column(relations, "numbers")
        if depth and self.sometimes(0.15):
            own, source = self.sources(relations, ctes, 0)
            return f"(SELECT count(*) FROM {source} WHERE {self.column(own, 'numbers')} <= {column})"
        other = self.column(relations, "numbers")
        computed = [f"{column}+1", f"coalesce({column}, 0)", f"{column} - -{other} * 2", f"abs( {column} ) % 3"]
        return self.pick([column] * 4 + [*computed, f"CASE WHEN {column} > 3 THEN {other} END"])

    def text(self, relations):
        column = self.column(relations, "texts")
        computed = [f"lower({column})", f"coalesce({column}, 'it''s')", f"substr({column}, 1, 5)", f"({column})"]
        return self.pick([column] * 4 + computed)

    def condition(self, relations, ctes, depth):
        number, text = self.column(relations, "numbers"), self.column(relations, "texts")
        maybe_not = self.pick(["", "NOT "])
        if depth and self.sometimes(0.25):
            return f"{maybe_not}EXISTS ({self.select(relations, ctes, depth - 1)})"
        if depth and self.sometimes(0.2):
            return f"{number} {maybe_not}IN (SELECT id FROM ({self.query([], ctes, depth - 1)}) s)"
        if self.sometimes(0.3):
            left, right = self.condition(relations, ctes, 0), self.condition(relations, ctes, depth)
            return f"{maybe_not}{left} {self.pick(['AND', 'OR'])} {right}"
        return self.pick(
            [
                f"{number} {self.pick(['=', '<>', '<', '>='])} {self.column(relations, 'numbers')}",
                f"{number} {maybe_not}BETWEEN 2 AND 7",
                f"{number} {maybe_not}IN {self.pick([':ids', '(:ids)', ':none', '(1, 4, 6)'])}",
                f"{text} {maybe_not}LIKE :word",
                f"{text} IS {maybe_not}NULL",
                f"{text} <> :tenant_id /* ' */",
                "1 = 1",
            ]
        )
