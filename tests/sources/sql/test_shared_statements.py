from nl2sql_assets.sql.statement import shared_statement


def test_a_statement_is_kept_until_much_other_sql_has_passed():
    first = shared_statement("SELECT 1", "sqlite")
    assert shared_statement("SELECT 1", "sqlite") is first
    assert shared_statement("SELECT 1", "mysql") is not first
    for number in range(5):
        shared_statement(f"SELECT {number} -- {'x' * 50_000}", "sqlite")
    assert shared_statement("SELECT 1", "sqlite") is not first
