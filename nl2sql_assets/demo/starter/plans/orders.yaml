description: Each product's revenue.
parameters:
  since: 2025-01-01

sub_queries:
  orders:
    datasource: example
    sql: SELECT product, amount FROM orders WHERE ordered_on >= :since
    types:
      amount: decimal(12,2)

combine:
  by_product:
    sql: SELECT product, sum(amount) AS revenue FROM orders GROUP BY product ORDER BY revenue DESC
