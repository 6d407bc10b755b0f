"""The examples' made-up rows. They are seeded, so everyone sees the same results."""

import random
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

ORDERS = {"acme": range(1, 401), "globex": range(401, 701), "initech": range(701, 901)}
_GENRES = ("Ambient", "Blues", "Classical", "Electronic", "Folk", "Jazz", "Rock", "Soul")
_FIRST_WORDS = ("Amber", "Broken", "Distant", "Electric", "Northern", "Paper", "Quiet", "Velvet")
_SECOND_WORDS = ("Harbour", "Lanterns", "Orchard", "Signals", "Tides")
_SUBJECTS = ("Scratched disc", "Wrong album sent", "Late delivery", "Download code fails", "Refund request")
_ALBUMS = len(_FIRST_WORDS) * len(_SECOND_WORDS)


def write_shop(path: Path) -> None:
    chance = random.Random("shop")
    titles = [f"{first} {second}" for first in _FIRST_WORDS for second in _SECOND_WORDS]
    prices = {album: chance.choice((7.99, 9.99, 12.5, 19.99, 24.0)) for album in range(1, _ALBUMS + 1)}
    orders = []
    for tenant, ids in ORDERS.items():
        for order_id in ids:
            album, quantity = chance.randint(1, _ALBUMS), chance.choice((1, 1, 1, 2, 3))
            orders.append((order_id, tenant, album, quantity, round(prices[album] * quantity, 2), _day(chance)))
    last_month = {album: price + 2 * (album % 9 == 0) for album, price in prices.items() if album % 19} | {99: 4.99}
    _write(
        path,
        {
            "genres (id INTEGER PRIMARY KEY, name TEXT)": enumerate(_GENRES, 1),
            "albums (id INTEGER PRIMARY KEY, title TEXT, genre_id INTEGER, price NUMERIC)": (
                (album, title, 1 + album * 3 % len(_GENRES), prices[album]) for album, title in enumerate(titles, 1)
            ),
            "last_month_prices (album_id INTEGER PRIMARY KEY, price NUMERIC)": (
                (album, round(price, 2)) for album, price in last_month.items()
            ),
            "orders (id INTEGER PRIMARY KEY, tenant TEXT, album_id INTEGER, quantity INTEGER, amount NUMERIC, "
            "ordered_on DATE)": orders,
        },
    )


def write_help_desk(path: Path) -> None:
    chance = random.Random("help desk")
    tickets = [
        (tenant, order_id, chance.choice(_SUBJECTS), chance.choice(("open", "closed", "closed")), _day(chance))
        for tenant, ids in ORDERS.items()
        for order_id in sorted(chance.sample(ids, len(ids) // 5))
    ]
    definition = (
        "tickets (id INTEGER PRIMARY KEY, tenant TEXT, order_id INTEGER, subject TEXT, status TEXT, opened_on DATE)"
    )
    _write(path, {definition: ((number, *ticket) for number, ticket in enumerate(tickets, 1))})


def write_targets(path: Path, tenant: str) -> None:
    """A workbook such as the tenant might upload."""
    # Imported here, as every command imports this module.
    import xlsxwriter

    chance = random.Random(f"targets of {tenant}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("2025")
        sheet.write_row(0, 0, ("genre", "target"), book.add_format({"bold": True}))
        for row, genre in enumerate(_GENRES, 1):
            sheet.write_row(row, 0, (genre, len(ORDERS[tenant]) * chance.randint(150, 250) / 100))


def write_starter_database(path: Path) -> None:
    orders = [
        (1, "acme", "Anvil", 19.99, "2025-01-15"),
        (2, "acme", "Rope", 4.5, "2025-02-03"),
        (3, "acme", "Anvil", 19.99, "2025-03-21"),
        (4, "globex", "Magnet", 12.0, "2025-02-11"),
    ]
    _write(
        path,
        {"orders (id INTEGER PRIMARY KEY, tenant TEXT, product TEXT, amount DECIMAL(12,2), ordered_on DATE)": orders},
    )


def _day(chance: random.Random) -> str:
    return (date(2024, 7, 1) + timedelta(days=chance.randrange(540))).isoformat()


def _write(path: Path, tables: Mapping[str, Iterable[Sequence[object]]]) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        for definition, rows in tables.items():
            connection.execute(f"CREATE TABLE {definition}")
            marks = ", ".join("?" * (definition.count(", ") + 1))
            connection.executemany(f"INSERT INTO {definition.split()[0]} VALUES ({marks})", rows)
