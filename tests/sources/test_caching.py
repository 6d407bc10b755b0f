from nl2sql_assets.sql.caching import cached_by_size


def test_short_texts_are_remembered_and_long_ones_push_each_other_out():
    parse = cached_by_size(lambda text: object())
    for size, are_kept in ((10, True), (90_000, False)):
        first, _ = parse("a" * size), parse("b" * size)
        assert (parse("a" * size) is first) == are_kept
