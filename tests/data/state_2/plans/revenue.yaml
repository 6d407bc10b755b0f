parameters: {since: 2024-01-01}
sub_queries:
  sales:
    datasource: shop
    sql: SELECT genre_id, amount, sold_on FROM sales WHERE sold_on >= :since
    types: {amount: "decimal(12,2)", sold_on: date}
  genres: {datasource: shop, sql: "SELECT id, name FROM genres"}
combine:
  named:
    join: {left: sales, right: genres, keys: {genre_id: id}}
