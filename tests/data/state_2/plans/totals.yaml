dialect: duckdb
sub_queries:
  sales: {datasource: shop, sql: "SELECT genre_id, amount FROM sales", types: {amount: "decimal(12,2)"}}
  genres: {datasource: shop, sql: "SELECT id, name FROM genres"}
combine:
  by_genre:
    sql: SELECT name, sum(amount) AS amount FROM sales JOIN genres ON id = genre_id GROUP BY name ORDER BY name
